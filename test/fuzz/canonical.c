/*
 * canonical.c
 *	  Fuzz the canonical form of JSON.
 *
 * A form is written out as JSON again, in another spelling and member order.
 * That must have the same form, and say what the input said.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/jsonapi.h"
#include "mb/pg_wchar.h"

#include "fingerprint/canonical.h"

#include "fuzz.h"

static const char *respell(const char **form);

static const char *
respell_string(const char *string)
{
	StringInfoData json;

	initStringInfo(&json);
	for (; *string != '\0'; string++)
		if (IS_HIGHBIT_SET(*string))
			appendStringInfoChar(&json, *string);
		else
			appendStringInfo(&json, "\\u%04X", *string);
	return psprintf("\"%s\"", json.data);
}

static const char *
respell_array(const char **form)
{
	StringInfoData json;

	initStringInfo(&json);
	while (**form != ']')
		appendStringInfo(&json, "%s%s", json.len > 0 ? " , " : "", respell(form));
	(*form)++;
	return psprintf("[ %s ]", json.data);
}

static const char *
respell_object(const char **form)
{
	const char *previous = NULL;
	const char *json = "";

	while (**form != '}')
	{
		const char *name;

		CHECK(previous == NULL || strcmp(previous, *form) < 0);
		previous = *form;
		name = respell(form);
		json = psprintf("%s:\t%s%s%s", name, respell(form), *json ? ",\r\n" : "", json);
	}
	(*form)++;
	return psprintf("{%s}", json);
}

/* Write the value at *form, and move past it. */
static const char *
respell(const char **form)
{
	char kind = *(*form)++;
	const char *rest = *form;
	int digits;

	if (kind == '[')
		return respell_array(form);
	if (kind == '{')
		return respell_object(form);
	if (kind != '"' && kind != '#')
		return kind == 'n' ? "null" : kind == 't' ? "true" : "false";

	*form += strlen(rest) + 1;
	if (kind == '"')
		return respell_string(rest);
	digits = (int) strcspn(rest, "e");
	return psprintf("%.*s.00%s", digits, rest, rest + digits);
}

/*
 * Hash the value at the lexer's token, as the server unescapes it and strtod()
 * reads it.  The order of an array counts, and that of an object does not.
 */
static uint64
meaning(JsonLexContext *lexer)
{
	JsonTokenType type = lexer->token_type;
	uint64 hash = type;

	if (type == JSON_TOKEN_STRING)
		hash = hash_bytes_extended((unsigned char *) lexer->strval->data, lexer->strval->len, 0);
	else if (type == JSON_TOKEN_NUMBER)
	{
		Size length = lexer->token_terminator - lexer->token_start;
		double number = strtod(pnstrdup(lexer->token_start, length), NULL) + 0.0; /* not -0 */

		memcpy(&hash, &number, sizeof(hash));
	}
	CHECK(json_lex(lexer) == JSON_SUCCESS);
	if (type != JSON_TOKEN_ARRAY_START && type != JSON_TOKEN_OBJECT_START)
		return hash;

	while (lexer->token_type != JSON_TOKEN_ARRAY_END && lexer->token_type != JSON_TOKEN_OBJECT_END)
	{
		uint64 item = meaning(lexer);

		if (type == JSON_TOKEN_ARRAY_START)
			hash = hash_combine64(hash, item);
		else
		{
			CHECK(meaning(lexer) == JSON_TOKEN_COLON);
			hash += hash_combine64(item, meaning(lexer));
		}
		if (lexer->token_type == JSON_TOKEN_COMMA)
			(void) meaning(lexer);
	}
	(void) meaning(lexer);
	return hash;
}

static JsonLexContext *
unescaping_lexer(const char *json)
{
#if PG_VERSION_NUM >= 170000
	return makeJsonLexContextCstringLen(NULL, json, strlen(json), PG_UTF8, true);
#else
	return makeJsonLexContextCstringLen(pstrdup(json), (int) strlen(json), PG_UTF8, true);
#endif
}

static uint64
meaning_of(const char *json)
{
	JsonLexContext *lexer = unescaping_lexer(json);

	CHECK(pg_parse_json(unescaping_lexer(json), &nullSemAction) == JSON_SUCCESS);
	CHECK(json_lex(lexer) == JSON_SUCCESS);
	return meaning(lexer);
}

void
fuzz_one(const char *bytes, int length, const char *string)
{
	StringInfo form = makeStringInfo();
	StringInfo again = makeStringInfo();
	const char *other;
	const char *at;

	if (!idem_canonical_json((IdemBytes){bytes, length}, form))
		return;
	CHECK((int) strlen(string) == length);
	CHECK(form->len <= 2 * length + 1);

	at = form->data;
	other = respell(&at);
	CHECK(at == form->data + form->len);
	CHECK(idem_canonical_json((IdemBytes){other, (int) strlen(other)}, again));
	CHECK(again->len == form->len && memcmp(again->data, form->data, form->len) == 0);
	CHECK(meaning_of(string + (*string == '\xEF' ? 3 : 0)) == meaning_of(other));
}
