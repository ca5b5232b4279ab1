import { pool } from './database.mjs';

export const addCustomer = (name) => pool.query('INSERT INTO customers VALUES ($1)', [name]);

export const takeFromStock = (client, product) =>
  client.query('UPDATE stock SET quantity = quantity - 1 WHERE product = $1', [product]);

export async function addOrder(client, customer, { product, reference }) {
  const { rows } = await client.query(
    'INSERT INTO orders (customer, product, reference) VALUES ($1, $2, $3) RETURNING id',
    [customer, product, reference]);
  return rows[0];
}
