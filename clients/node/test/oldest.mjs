// With "node --import", this puts the oldest versions that package.json allows in the place of the
// current ones.

import Module, { createRequire, register } from 'node:module';
import { dirname } from 'node:path';
import { pathToFileURL } from 'node:url';
import { isMainThread } from 'node:worker_threads';

const ALIASES = new Map(Object.entries({
  pg: 'pg-oldest', express4: 'express-oldest', fastify: 'fastify-oldest', hono: 'hono-oldest',
}));

const libraries = `${process.env.LIBRARIES}/`;
const oldestOf = (name) => /^(@nestjs\/|rxjs$)/.test(name) ? name : ALIASES.get(name);

export function resolve(name, context, next) {
  const oldest = oldestOf(name);
  return oldest ? next(oldest, { ...context, parentURL: pathToFileURL(libraries).href })
    : next(name, context);
}

if (isMainThread) {
  register(import.meta.url);
  process.env.OLDEST = 'The oldest declared version lacks this feature.';

  // That hook does not see the package's own calls of require().
  const { require } = Module.prototype;
  Module.prototype.require = function (name) {
    // That version of Nest's adapter uses this without declaring it, and would get Express 4's.
    if (name === 'path-to-regexp' && this.path.includes('@nestjs/platform-express/adapters')) {
      return createRequire(createRequire(libraries).resolve('@nestjs/core'))(name);
    }
    const isOurs = this.path.startsWith(`${dirname(import.meta.dirname)}/dist`);
    return isOurs && oldestOf(name) ? createRequire(libraries)(name) : require.call(this, name);
  };
}
