// The jobs of the conformance applications.  The gateway tells their code what to do.

import { finishAbandoned } from 'pg-idempotency';

import { pay, pool, switches } from './shop.mjs';

async function post(path, body, { headers, signal } = {}) {
  const response = await fetch(process.env.GATEWAY_URL + path,
                               { method: 'POST', body: JSON.stringify(body), headers, signal });
  const text = await response.text();
  if (response.status !== 200) throw new Error(`the gateway answered ${response.status}`);
  return { response, json: JSON.parse(text) };
}

/** Gives the function that performs the actions of one attempt. */
function performer(lease, forbidden) {
  const started = [];
  let db;

  async function performAll(actions = []) {
    const values = [];
    for (const action of actions) values.push(await perform(action));
    return values;
  }

  const call = ({ step, inside, abort, unsaveable }) => lease.step(step, async (key, signal) => {
    await performAll(inside);
    const { response, json } = await post(
      `/call/${step}`, {}, { headers: { 'idempotency-key': key }, signal: abort ? signal : null });
    return unsaveable ? response : json;
  });

  const ACTIONS = {
    call,
    transaction: ({ step, inside }) => lease.transaction(step, (given) => {
      db = given;
      return performAll(inside);
    }),
    async begin() { db = await lease.begin(); },
    pay: (action) => pay(pool, action.note, action.switch),
    async sql({ text }) { await db.query(text); },
    throw({ http }) { throw http ? forbidden() : new Error('as the test asked'); },
    start(action) { started.push(call(action)); },
    join: () => started.shift(),
  };
  const perform = async (action) => await ACTIONS[action.do](action) ?? null;
  return perform;
}

async function inputOf(body) {
  const chosen = switches.getStore();
  if (chosen) await pay(pool, 'input');
  if (chosen === 'throw') throw new Error('as the request asked');
  return chosen?.startsWith('status-') ? Response.json({}, { status: +chosen.slice(-3) }) : body;
}

/** `forbidden` makes the framework's own HTTP error. */
export function jobsOf(forbidden) {
  async function run(input, lease) {
    const perform = performer(lease, forbidden);
    for (const history = []; ;) {
      const { json: action } = await post('/next', { input, history });
      if (action.do === 'return') return undefined;
      if (action.do === 'respond') {
        const headers = { location: '/orders/1' };
        return Response.json(action.body, { status: action.status, headers });
      }
      try {
        history.push({ value: await perform(action) });
      } catch (error) {
        if (!action.catch) throw error;
        history.push({ error: error.message });
      }
    }
  }

  const event = { name: 'event', run };
  const routes = [
    ['/jobs', { name: 'order', run }],
    ['/jobs/brief', { name: 'brief', lease: 600, deadline: '1 hour', ttl: '2 days', run },
     { final: (status) => status < 400 || status === 402 || status === 409 }],
    ['/jobs/hasty', { name: 'hasty', timeout: 1000, run }],
  ];
  return {
    event,
    /** Each route's path, job and options.  `bodyOf` takes a framework's request. */
    routes: (bodyOf) => routes.map(([path, job, more]) =>
      [path, job, { ...more, input: async (request) => inputOf(await bodyOf(request)) }]),
    async finish() {
      const finished = await finishAbandoned({ pool }, [event, ...routes.map(([, job]) => job)]);
      return { finished: finished.length };
    },
  };
}
