/*
 * key_header.c
 *	  Fuzz the Idempotency-Key header.
 *
 * A key must be what the header spells, bare or quoted, and a header that is
 * plainly one key must be accepted.
 */
#include "postgres.h"

#include "http/key_header.h"

#include "fuzz.h"

#define BLANKS " \t\r\n"
#define GAP "[" BLANKS "]*"

/* Printable ASCII without the quote, and then without the comma or without the backslash. */
#define BARE "[ !#-+.-~-]"
#define QUOTED "([] !#-[^-~]|\\\\[\"\\])"

static const char *
quote(const char *key)
{
	StringInfoData quoted;

	initStringInfo(&quoted);
	for (; *key != '\0'; key++)
		appendStringInfo(&quoted, "%s%c", strchr("\"\\", *key) ? "\\" : "", *key);
	return psprintf("\"%s\"", quoted.data);
}

void
fuzz_one(const char *bytes, int length, const char *string)
{
	static regex_t plain_regex, printable_regex;
	const char *start = string + strspn(string, BLANKS);
	bool plain = matches(&plain_regex, "(" BARE "+|\"" QUOTED "+\")" GAP, start);
	char *key = palloc(IDEM_MAX_NAME + 1);
	char *again = palloc(IDEM_MAX_NAME + 1);
	const char *spelling;
	const char *rest;

	if (idem_key_header_parse(string, key) != NULL)
	{
		CHECK(!plain || strlen(start) > IDEM_MAX_NAME);
		return;
	}
	CHECK(matches(&printable_regex, "[ -~]+", key));

	spelling = *start == '"' ? quote(key) : key;
	CHECK(strncmp(start, spelling, strlen(spelling)) == 0);
	rest = start + strlen(spelling);
	CHECK(plain ? rest[strspn(rest, BLANKS)] == '\0' : *start == '"' && *rest == ';');

	CHECK(idem_key_header_parse(quote(key), again) == NULL && strcmp(again, key) == 0);
	CHECK(idem_key_header_parse(psprintf("%s, %s", string, string), again) != NULL);
}
