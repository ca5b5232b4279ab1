/*
 * query_string.c
 *	  Fuzz the query string.
 *
 * An application's parser may take the first parameter of a name or the last.
 * So the id that is accepted must be the value of every one of them.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "webhook/query_string.h"

#include "fuzz.h"

#define NAME "data.id"

/* Does the encoded text stand for exactly this string? */
static bool
decodes_to(const char *encoded, const char *string)
{
	for (; *encoded != '\0'; encoded++, string++)
	{
		char meant = *encoded;

		if (meant == '+')
			meant = ' ';
		else if (meant == '%' && strspn(encoded + 1, "0123456789abcdefABCDEF") >= 2)
		{
			meant = (char) strtol(pnstrdup(encoded + 1, 2), NULL, 16);
			encoded += 2;
		}
		if (*string == '\0' || *string != meant)
			return false;
	}
	return *string == '\0';
}

void
fuzz_one(const char *bytes, int length, const char *string)
{
	static regex_t path_regex, id_regex;
	bool has_path = matches(&path_regex, "[^?=&]*\\?.*", string);
	char *rest = pstrdup(has_path ? strchr(string, '?') + 1 : string);
	const char *id;
	const char *problem = idem_query_string_id(string, NAME, &id);
	bool named = false;

	while (rest != NULL)
	{
		char *value = strsep(&rest, "&");

		if (!decodes_to(strsep(&value, "="), NAME))
			continue;
		named = true;
		CHECK(problem != NULL || decodes_to(value ? value : "", id ? id : ""));
	}
	CHECK(named || (problem == NULL && id == NULL));
	CHECK(id == NULL || (problem == NULL && matches(&id_regex, "[ -:<-~]+", id)));
}
