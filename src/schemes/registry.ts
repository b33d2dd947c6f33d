import { quote } from './rejection.js';
import { type AdyenOptions, adyen } from './providers/adyen.js';
import { type AlipayOptions, alipay } from './providers/alipay.js';
import { type DiscordOptions, discord } from './providers/discord.js';
import { type FeishuOptions, feishu } from './providers/feishu.js';
import { type GitHubOptions, github } from './providers/github.js';
import { type GitLabOptions, gitlab } from './providers/gitlab.js';
import { type HubSpotOptions, hubspot } from './providers/hubspot.js';
import { type LinearOptions, linear } from './providers/linear.js';
import { type MetaOptions, meta } from './providers/meta.js';
import { type PaddleOptions, paddle } from './providers/paddle.js';
import { type RazorpayOptions, razorpay } from './providers/razorpay.js';
import { type SendGridOptions, sendgrid } from './providers/sendgrid.js';
import { type ShopifyOptions, shopify } from './providers/shopify.js';
import { type SlackOptions, slack } from './providers/slack.js';
import { type SquareOptions, square } from './providers/square.js';
import { type StandardWebhooksOptions, standardWebhooks } from './providers/standard-webhooks.js';
import { type StripeOptions, stripe } from './providers/stripe.js';
import { type TwilioOptions, twilio } from './providers/twilio.js';
import { type WeChatPayOptions, wechatPay } from './providers/wechat-pay.js';
import { type ZoomOptions, zoom } from './providers/zoom.js';
import { type HmacOptions, type HmacTimestampedOptions, plainHmac, timestampedHmac } from './providers/generic.js';
import type { WebhookScheme, WebhookSecret } from './scheme.js';
import { SchemeSettings } from './settings.js';

type BuiltInOptions =
  | AdyenOptions
  | AlipayOptions
  | DiscordOptions
  | FeishuOptions
  | GitHubOptions
  | GitLabOptions
  | HubSpotOptions
  | LinearOptions
  | MetaOptions
  | PaddleOptions
  | RazorpayOptions
  | SendGridOptions
  | ShopifyOptions
  | SlackOptions
  | SquareOptions
  | StandardWebhooksOptions
  | StripeOptions
  | TwilioOptions
  | WeChatPayOptions
  | ZoomOptions
  | HmacOptions
  | HmacTimestampedOptions;

/** Every kind of key, as `resolve` may return it. */
export interface KeyMaterial {
  secret?: WebhookSecret;
  publicKey?: WebhookSecret;
  publicKeys?: WeChatPayOptions['publicKeys'];
  serial?: string | undefined;
  apiV3Key?: WebhookSecret;
  appId?: AlipayOptions['appId'];
  encryptKey?: WebhookSecret;
  verifyToken?: WebhookSecret;
  token?: WebhookSecret;
  signingToken?: WebhookSecret;
  endpointId?: string | undefined;
  url?: string | undefined;
}

export interface OwnSchemeOptions extends KeyMaterial {
  scheme: WebhookScheme | WebhookScheme<unknown>;
}

export type SchemeName = BuiltInOptions['scheme'];
export type SchemeOptions = BuiltInOptions | OwnSchemeOptions;

type AnyScheme = WebhookScheme<unknown>;

const BUILT_IN: Record<SchemeName, AnyScheme | ((settings: SchemeSettings) => AnyScheme)> = {
  adyen,
  alipay,
  discord,
  feishu,
  github,
  gitlab,
  hubspot,
  linear,
  meta,
  paddle,
  razorpay,
  sendgrid,
  shopify,
  slack,
  square,
  'standard-webhooks': standardWebhooks,
  stripe,
  twilio,
  'wechat-pay': wechatPay,
  zoom,
  hmac: plainHmac,
  'hmac-timestamped': timestampedHmac,
};

export const SCHEME_NAMES = Object.keys(BUILT_IN) as readonly SchemeName[];

/** The scheme that a source's options name or hold. */
export function findScheme(options: Readonly<Record<string, unknown>>, label: string): AnyScheme {
  const settings = new SchemeSettings(options, label);
  const { scheme } = options;
  if (typeof scheme === 'object' && scheme !== null) {
    const { name, verify } = scheme as Partial<AnyScheme>;
    if (typeof name === 'string' && typeof verify === 'function') return scheme as AnyScheme;
    return settings.fail('scheme', 'is not a WebhookScheme: it needs a name and a verify method');
  }
  const name = SCHEME_NAMES.find((known) => typeof scheme === 'string' && known === scheme.toLowerCase());
  if (name === undefined) {
    const problem = typeof scheme === 'string' ? `${quote(scheme)} is unknown` : 'is missing';
    return settings.fail('scheme', `${problem}: use one of ${SCHEME_NAMES.join(', ')}, or your own WebhookScheme`);
  }
  const found = BUILT_IN[name];
  return typeof found === 'function' ? found(settings) : found;
}
