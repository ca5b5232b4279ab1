/** The key's header and our refusals, in the document that @nestjs/swagger makes. */

import { RequestMethod } from '@nestjs/common';
import { HTTP_CODE_METADATA, METHOD_METADATA } from '@nestjs/common/constants.js';
import type * as Swagger from '@nestjs/swagger';

import type { Options } from '../options.js';
import { PROBLEM_TYPE } from '../request/refusal.js';

const REFUSALS = {
  400: 'The key is missing or malformed, or the body cannot be read.',
  409: 'A request with this key is in progress. Retry after Retry-After.',
  413: 'The body is too large.',
  422: 'The key was used for another request.',
  503: 'The request took too long, or the database is unavailable. Retry it unchanged.',
};

const TEXT = { type: 'string' };
const PROBLEM = {
  type: 'object',
  required: ['type', 'title', 'status', 'detail', 'code'],
  properties: { type: TEXT, title: TEXT, status: { type: 'integer' }, detail: TEXT, code: TEXT },
};

function installedSwagger(): typeof Swagger | undefined {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- it is an optional peer
    return require('@nestjs/swagger') as typeof Swagger;
  } catch (error) {
    if ((error as { code?: string }).code === 'MODULE_NOT_FOUND') return undefined;
    throw error;
  }
}

/** It is called at start-up, when the method has all its other decorators. */
export function document(
  { header = 'Idempotency-Key', required = true, refusal }:
    Pick<Options<never>, 'header' | 'required' | 'refusal'>,
  target: object, key: string | symbol,
): void {
  const swagger = installedSwagger();
  if (!swagger) return;

  const descriptor = Object.getOwnPropertyDescriptor(target, key) as PropertyDescriptor;
  const said = (name: string): unknown => Reflect.getMetadata(name, descriptor.value as object);
  const success = said(HTTP_CODE_METADATA) as number | undefined ??
    (said(METHOD_METADATA) === RequestMethod.POST ? 201 : 200);
  const content: Record<string, object> =
    refusal ? { 'application/json': {} } : { [PROBLEM_TYPE]: { schema: PROBLEM } };

  for (const decorate of [
    swagger.ApiHeader({
      name: header, required,
      description: 'A unique value, such as a UUID. Send the same one with each retry.',
    }),
    // Swagger lists the usual success only for a method that names no response.
    swagger.ApiResponse({ status: success }, { overrideExisting: false }),
    ...Object.entries(REFUSALS).map(([status, description]) =>
      swagger.ApiResponse({ status: Number(status), description, content })),
  ]) decorate(target, key, descriptor);
}
