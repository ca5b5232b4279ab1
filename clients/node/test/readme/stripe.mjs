// Stripe's own SDK, in front of a local stand-in that answers each idempotency key once.

import { subscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { after } from 'node:test';

import Stripe from 'stripe';

const DECLINE = { type: 'card_error', code: 'card_declined', message: 'Your card was declined.' };
const answers = new Map();

/** `charges` has the amounts that were charged.  While `isSilent`, it charges and never answers. */
export const gateway = { charges: [], isSilent: false };

function charge(form) {
  if (form.get('payment_method') === 'pm_card_chargeDeclined') return [402, { error: DECLINE }];
  return [200, { id: `pi_${gateway.charges.push(form.get('amount'))}`, status: 'succeeded' }];
}

const server = createServer(async (req, res) => {
  const key = req.headers['idempotency-key'];
  const form = new URLSearchParams(await text(req));
  if (!answers.has(key)) answers.set(key, charge(form));

  const [status, body] = answers.get(key);
  // This is the event of the SDK's own timer, which no test should have to wait for.
  if (gateway.isSilent) sent.emit('timeout');
  else res.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
}).listen(0, '127.0.0.1');
await once(server, 'listening');
after(() => server.close().closeAllConnections());

/** The SDK's latest request. */
let sent;
subscribe('http.client.request.start', ({ request }) => { sent = request; });

export const stripe = new Stripe('sk_test_local', {
  protocol: 'http', host: '127.0.0.1', port: server.address().port, maxNetworkRetries: 0,
  telemetry: false,
});
