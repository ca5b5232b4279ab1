\echo Use "ALTER EXTENSION idempotency UPDATE" to load this file. \quit

-- The update from 1.1.0.  The Makefile adds the jobs' store and the shared functions to it.

