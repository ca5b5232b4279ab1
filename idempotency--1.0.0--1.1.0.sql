\echo Use "ALTER EXTENSION idempotency UPDATE" to load this file. \quit
