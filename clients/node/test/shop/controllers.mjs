import { placeOrder } from './services.mjs';

export function createOrder(req, res, next) {
  placeOrder(req.user, req.body).then((order) => res.status(201).json(order), next);
}
