/*
 * headers.h
 *	  HTTP headers, which SQL sees as a JSON object of name to string or strings.
 */
#ifndef IDEM_HEADERS_H
#define IDEM_HEADERS_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* One header line.  A set of headers is a List of these. */
typedef struct IdemHeader
{
	const char *name;  /* in lower case */
	const char *value; /* NULL stands for an empty array */
	bool in_array;     /* written as an array, even if it is the only value */
} IdemHeader;

extern List *idem_headers_parse(Jsonb *object);
extern List *idem_headers_add(List *headers, const char *name, const char *value);
extern Jsonb *idem_headers_build(List *headers);
extern Jsonb *idem_headers_storable(Jsonb *object);
extern bool idem_is_http_token(const char *string);

#endif
