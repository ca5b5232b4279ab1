/*
 * syntax.c
 *	  The small pieces of HTTP's grammar: blanks, tokens, methods and URIs.
 */
#include "postgres.h"

#include "utils/formatting.h"

#include "call/args.h"
#include "message/syntax.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool
is_made_of(const char *string, const char *characters)
{
	return string[0] != '\0' && string[strspn(string, characters)] == '\0';
}

/* Is it a token of RFC 9110, as a header's name and a method are? */
bool
idem_is_http_token(const char *string)
{
	return is_made_of(string, LETTERS_AND_DIGITS "!#$%&'*+-.^_`|~");
}

/*
 * Does it have only the characters of a URI (RFC 3986)?  Then it can stand
 * between the angle brackets of a Link header, or in a JSON string, as it is.
 */
bool
idem_is_uri(const char *string)
{
	return is_made_of(string, LETTERS_AND_DIGITS "-._~:/?#[]@!$&'()*+,;=%");
}

/* An argument that is an HTTP method, in upper case. */
const char *
idem_arg_method(FunctionCallInfo fcinfo, int n)
{
	const char *method = idem_arg_text(fcinfo, n, "method");

	if (!idem_is_http_token(method))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("method is not an HTTP method"),
				errhint("Pass the method alone, such as 'POST'."));
	return asc_toupper(method, strlen(method));
}
