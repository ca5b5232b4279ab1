import { Router } from 'express';

import { createOrder } from './controllers.mjs';

export const routes = Router();
routes.post('/orders', createOrder);
