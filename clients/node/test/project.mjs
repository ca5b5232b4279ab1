// The package in an application of its own.

import {
  cpSync, existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { library } from './shared.mjs';

const here = import.meta.dirname;

/** Where the package's or the tests' dependency of this name is installed. */
export function folderOf(name) {
  const places =
    [createRequire(import.meta.url), library].flatMap((from) => from.resolve.paths(name));
  return realpathSync(places.map((place) => join(place, name)).find(existsSync));
}

/** Copies a folder of this one, and gives it the package and links to these dependencies. */
export function project(test, name, dependencies) {
  const folder = mkdtempSync(join(tmpdir(), `${name}-`));
  test.after(() => rmSync(folder, { recursive: true }));
  cpSync(join(here, name), folder, { recursive: true });

  const modules = join(folder, 'node_modules');
  mkdirSync(modules);
  for (const each of dependencies) symlinkSync(folderOf(each), join(modules, each));
  for (const part of ['package.json', 'dist']) {
    cpSync(join(here, '..', part), join(modules, 'pg-idempotency', part), { recursive: true });
  }
  return folder;
}
