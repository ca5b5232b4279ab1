/*
 * headers.h
 *	  Reading HTTP headers from JSON, and writing them as JSON.
 */
#ifndef IDEM_HEADERS_H
#define IDEM_HEADERS_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "common/payload.h"

/* What may stand around a header's value and its items.  Some servers leave the line's end on. */
#define IDEM_BLANKS " \t\r\n"

/* One header line.  A set of headers is a List of these. */
typedef struct IdemHeader
{
	const char *name;  /* in lower case */
	const char *value; /* NULL stands for an empty array */
	bool in_array;     /* written as an array, even if it is the only value */
} IdemHeader;

extern List *idem_headers_parse(Jsonb *json);
extern List *idem_headers_parse_request(Jsonb *json);
extern List *idem_header_values(List *headers, const char *name);
extern const char *idem_header_cgi_name(const char *name);
extern List *idem_headers_add(List *headers, const char *name, const char *value);
extern Jsonb *idem_headers_build(List *headers);
extern Jsonb *idem_headers_storable(Jsonb *object);
extern bool idem_is_http_token(const char *string);

/* The part of a string that is left without the given characters at either end. */
static inline IdemBytes
idem_trim(const char *string, const char *blanks)
{
	const char *start = string + strspn(string, blanks);
	int length = (int) strlen(start);

	while (length > 0 && strchr(blanks, start[length - 1]))
		length--;
	return (IdemBytes){start, length};
}

#endif
