import { IsInt, IsString, Length, Min } from 'class-validator';

/** The fields of a Stripe invoice that we use. An event without them fails at once, and can be replayed. */
export class InvoiceDto {
  @IsString()
  id!: string;

  @IsString()
  customer!: string;

  @IsInt()
  @Min(0)
  amount_paid!: number;

  @Length(3, 3)
  currency!: string;
}
