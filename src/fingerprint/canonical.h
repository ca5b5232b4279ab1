/*
 * canonical.h
 *	  The canonical form of JSON that fingerprints are taken of.
 */
#ifndef IDEM_CANONICAL_H
#define IDEM_CANONICAL_H

#include "lib/stringinfo.h"

#include "base/bytes.h"

/* canonical.c */
extern bool idem_canonical_json(IdemBytes json, StringInfo form);
extern IdemBytes idem_without_byte_order_mark(IdemBytes json);

/* canonical_scalar.c.  Each takes a token that the lexer has accepted. */
extern bool idem_canonical_string(const char *start, const char *end, StringInfo form);
extern void idem_canonical_number(const char *start, const char *end, StringInfo form);

#endif
