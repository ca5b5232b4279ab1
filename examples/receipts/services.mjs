// Stand-ins for a payment gateway and a mail service.  A POST to /charges or /mails acts once for
// each Idempotency-Key, and a GET lists what was done.  The card "declined" is declined.

import { randomUUID } from 'node:crypto';

import express from 'express';

const app = express().use(express.json());

for (const path of ['/charges', '/mails']) {
  const done = new Map();
  app.get(path, (req, res) => res.json([...done.values()]));
  app.post(path, (req, res) => {
    if (req.body.card === 'declined') return res.json({ declined: true });

    const key = req.get('idempotency-key');
    if (!done.has(key)) done.set(key, { id: randomUUID(), ...req.body, calls: 0 });
    done.get(key).calls++;
    res.json(done.get(key));
  });
}

app.listen(process.env.PORT ?? 3001, '127.0.0.1');
