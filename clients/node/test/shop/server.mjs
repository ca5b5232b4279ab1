// A shop that was written without the package. The README's diff wraps it.

import express from 'express';

import { routes } from './routes.mjs';

const server = express()
  .use(express.json(), (req, res, next) => {
    req.user = req.get('x-customer');
    next();
  }, routes)
  .listen(process.env.PORT, '127.0.0.1', () => process.send?.(server.address().port));
