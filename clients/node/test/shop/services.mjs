import { inTransaction } from './database.mjs';
import { addCustomer, addOrder, takeFromStock } from './repositories.mjs';

const UNIQUE_VIOLATION = '23505';

export async function placeOrder(customer, order) {
  try {
    await addCustomer(customer);
  } catch (error) {
    if (error.code !== UNIQUE_VIOLATION) throw error;
  }
  return inTransaction(async (client) => {
    await takeFromStock(client, order.product);
    return addOrder(client, customer, order);
  });
}
