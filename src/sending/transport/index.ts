export { AddressPolicy } from './address-policy.js';
export type { Answer, DeliveryErrorCode, NetworkOptions, OutgoingRequest } from './contract.js';
export { checkCustomHeaders } from './custom-headers.js';
export { HttpTransport } from './http-transport.js';
