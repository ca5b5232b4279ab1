/*
 * key_header.h
 *	  Reading the Idempotency-Key header.
 */
#ifndef IDEM_KEY_HEADER_H
#define IDEM_KEY_HEADER_H

#include "call/args.h"

/* Return NULL and fill in the key, or return what to tell the client. */
extern const char *idem_key_header_parse(const char *header, char key[IDEM_MAX_NAME + 1]);

#endif
