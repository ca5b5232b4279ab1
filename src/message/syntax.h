/*
 * syntax.h
 *	  The small pieces of HTTP's grammar: blanks, tokens, methods and URIs.
 */
#ifndef IDEM_SYNTAX_H
#define IDEM_SYNTAX_H

#include "base/bytes.h"

/* What may stand around a header's value and its items.  Some servers leave the line's end on. */
#define IDEM_BLANKS " \t\r\n"

/* The longest URI that we put in a Link header. */
#define IDEM_MAX_URI 2048

extern bool idem_is_http_token(const char *string);
extern bool idem_is_uri(const char *string);
extern const char *idem_arg_method(FunctionCallInfo fcinfo, int n);

/* The part of a string that is left without the blanks at either end. */
static inline IdemBytes
idem_trim(const char *string)
{
	const char *start = string + strspn(string, IDEM_BLANKS);
	int length = (int) strlen(start);

	while (length > 0 && strchr(IDEM_BLANKS, start[length - 1]))
		length--;
	return (IdemBytes){start, length};
}

#endif
