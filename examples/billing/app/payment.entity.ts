import { Column, Entity, PrimaryGeneratedColumn } from 'typeorm';

@Entity('billing_payments')
export class Payment {
  @PrimaryGeneratedColumn()
  id!: number;

  @Column()
  invoiceId!: string;

  @Column()
  customerId!: string;

  /** In the currency's smallest unit. */
  @Column('int')
  amount!: number;

  @Column()
  currency!: string;
}
