/*
 * query_string.c
 *	  Finding an id in the query of a URL.
 *
 * The application reads the same query with a parser of its own, and trusts the
 * id because we verified it.  So whatever two parsers could read in two ways is
 * refused.
 */
#include "postgres.h"

#include <ctype.h>

#include "utils/builtins.h"

#include "webhook/query_string.h"

/*
 * Undo a form's encoding, in place.  %00 would end the string early, so it
 * becomes DEL, which matches no name and is refused in an id.
 */
static void
form_decode(char *string)
{
	char *out = string;

	for (const char *in = string; *in != '\0'; in++, out++)
	{
		if (*in == '%' && isxdigit((unsigned char) in[1]) && isxdigit((unsigned char) in[2]))
		{
			hex_decode(in + 1, 2, out);
			if (*out == '\0')
				*out = '\x7f';
			in += 2;
		}
		else if (*in == '+')
			*out = ' ';
		else
			*out = *in;
	}
	*out = '\0';
}

/* A semicolon would let the id pass for the parts that follow it in the signed text. */
static bool
is_plain_id(const char *id)
{
	for (; *id != '\0'; id++)
		if (*id < ' ' || *id > '~' || *id == ';')
			return false;
	return true;
}

const char *
idem_query_string_id(const char *query, const char *name, const char **id)
{
	Size path = strcspn(query, "?=&");
	char *copy = pstrdup(query[path] == '?' ? query + path + 1 : query);
	const char *found = NULL;
	char *rest;

	*id = NULL;
	for (char *pair = strtok_r(copy, "&", &rest); pair; pair = strtok_r(NULL, "&", &rest))
	{
		char *value = pair + strcspn(pair, "=");

		if (*value == '=')
			*value++ = '\0';
		form_decode(pair);
		if (strcmp(pair, name) != 0)
			continue;

		form_decode(value);
		if (found && strcmp(found, value) != 0)
			return "The query has two different ids.";
		if (!is_plain_id(value))
			return "The query's id must be printable ASCII, without a semicolon.";
		found = value;
	}
	if (found && found[0] != '\0')
		*id = found;
	return NULL;
}
