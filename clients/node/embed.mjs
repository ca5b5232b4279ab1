// Puts the portable edition into dist/ as a module, because a bundler would leave a file behind.

import { execFileSync } from 'node:child_process';
import { copyFileSync, writeFileSync } from 'node:fs';

const script = execFileSync('src/portable/build', { cwd: '../..', encoding: 'utf8' });
const [, version] = /^-- idempotency, portable edition (\S+)/.exec(script);

writeFileSync('dist/portable.js', `exports.VERSION = ${JSON.stringify(version)};\n` +
                                  `exports.SCRIPT = ${JSON.stringify(script)};\n`);
copyFileSync('../../LICENSE', 'LICENSE');
