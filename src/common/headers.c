/*
 * headers.c
 *	  HTTP headers, which SQL sees as a JSON object of name to string or strings.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/formatting.h"

#include "common/errors.h"
#include "common/headers.h"

/* How much of a header's name a message shows. */
#define NAME_SHOWN 64

/* A cookie belongs to one session and the rest to one connection, so none may be replayed. */
static const char *const never_stored[] = {
	"connection",
	"keep-alive",
	"proxy-authenticate",
	"proxy-authorization",
	"proxy-connection",
	"set-cookie",
	"te",
	"trailer",
	"transfer-encoding",
	"upgrade",
};

/* Is it a token of RFC 9110, as a header's name and a method are? */
bool
idem_is_http_token(const char *string)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789"
								  "ABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~";

	return string[0] != '\0' && string[strspn(string, allowed)] == '\0';
}

static void
refuse(const char *problem, const char *name)
{
	int shown = name ? pg_mbcliplen(name, (int) strlen(name), NAME_SHOWN) : 0;

	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", problem),
		name ? errdetail("The header is %s.", idem_quote(pnstrdup(name, shown))) : 0,
		errhint(
			"Pass a JSON object that maps header names to one-line strings, or to arrays of them."));
}

static List *
append(List *headers, const char *name, const char *value, bool in_array)
{
	IdemHeader *header = palloc(sizeof(IdemHeader));

	*header = (IdemHeader){name, value, in_array};
	return lappend(headers, header);
}

List *
idem_headers_add(List *headers, const char *name, const char *value)
{
	return append(headers, name, value, false);
}

/* Read an object, or NULL.  Only its shape is checked, as a client may have sent the rest. */
List *
idem_headers_parse(Jsonb *object)
{
	List *headers = NIL;
	const char *name = NULL;
	bool in_array = false;
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue item;

	if (object == NULL)
		return NIL;
	if (!JB_ROOT_IS_OBJECT(object))
		refuse("headers must be a JSON object", NULL);

	iterator = JsonbIteratorInit(&object->root);
	(void) JsonbIteratorNext(&iterator, &item, false);
	while ((token = JsonbIteratorNext(&iterator, &item, false)) != WJB_END_OBJECT)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY)
			name = asc_tolower(item.val.string.val, item.val.string.len);
		else if (token == WJB_BEGIN_ARRAY && !in_array)
		{
			in_array = true;
			if (item.val.array.nElems == 0)
				headers = append(headers, name, NULL, true);
		}
		else if (token == WJB_END_ARRAY)
			in_array = false;
		else if (item.type == jbvString)
			headers =
				append(headers, name, pnstrdup(item.val.string.val, item.val.string.len), in_array);
		else
			refuse("a header's value must be a string or an array of strings", name);
	}
	return headers;
}

/* The values of one array share their name, which may be long. */
static int
compare_names(const IdemHeader *a, const IdemHeader *b)
{
	CHECK_FOR_INTERRUPTS();
	return a->name == b->name ? 0 : strcmp(a->name, b->name);
}

/* Order pointers into a List's cells by name, and equal names by position. */
static int
compare_cells(const void *left, const void *right)
{
	const ListCell *a = *(const ListCell *const *) left;
	const ListCell *b = *(const ListCell *const *) right;
	int order = compare_names(lfirst(a), lfirst(b));

	return order != 0 ? order : (a > b) - (a < b);
}

static void
push_string(JsonbParseState **state, JsonbIteratorToken token, const char *string)
{
	JsonbValue item = {.type = jbvString};

	item.val.string.val = unconstify(char *, string);
	item.val.string.len = (int) strlen(string);
	(void) pushJsonbValue(state, token, &item);
}

/* Write headers that are to be stored or sent.  Those of one name become one array. */
Jsonb *
idem_headers_build(List *headers)
{
	int count = list_length(headers);
	ListCell **cells = palloc(sizeof(ListCell *) * count);
	JsonbParseState *state = NULL;
	bool in_array = false;

	for (int i = 0; i < count; i++)
		cells[i] = list_nth_cell(headers, i);
	qsort(cells, count, sizeof(ListCell *), compare_cells);

	(void) pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < count; i++)
	{
		IdemHeader *header = lfirst(cells[i]);
		bool more = i + 1 < count && compare_names(header, lfirst(cells[i + 1])) == 0;

		if (!in_array && !idem_is_http_token(header->name))
			refuse("a header's name is not valid", header->name);
		if (header->value && strpbrk(header->value, "\r\n"))
			refuse("a header's value contains a line break", header->name);

		if (!in_array)
		{
			push_string(&state, WJB_KEY, header->name);
			in_array = more || header->in_array;
			if (in_array)
				(void) pushJsonbValue(&state, WJB_BEGIN_ARRAY, NULL);
		}
		if (header->value)
			push_string(&state, in_array ? WJB_ELEM : WJB_VALUE, header->value);
		if (in_array && !more)
		{
			(void) pushJsonbValue(&state, WJB_END_ARRAY, NULL);
			in_array = false;
		}
	}
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

/* The sorted names that are not stored: the usual ones, and those that Connection lists. */
static List *
unstored_names(List *headers)
{
	List *names = NIL;
	ListCell *cell;

	for (int i = 0; i < (int) lengthof(never_stored); i++)
		names = lappend(names, unconstify(char *, never_stored[i]));
	foreach (cell, headers)
	{
		IdemHeader *header = lfirst(cell);
		char *rest;

		if (header->value == NULL || strcmp(header->name, "connection") != 0)
			continue;
		for (char *name =
				 strtok_r(asc_tolower(header->value, strlen(header->value)), ", \t", &rest);
			 name != NULL; name = strtok_r(NULL, ", \t", &rest))
			names = lappend(names, name);
	}
	qsort(names->elements, names->length, sizeof(ListCell), pg_qsort_strcmp);
	return names;
}

/* The headers of a response, or NULL, as a replay may send them. */
Jsonb *
idem_headers_storable(Jsonb *object)
{
	List *headers;
	List *unstored;
	List *kept = NIL;
	ListCell *cell;

	if (object == NULL)
		return NULL;

	headers = idem_headers_parse(object);
	unstored = unstored_names(headers);
	foreach (cell, headers)
	{
		IdemHeader *header = lfirst(cell);

		if (!bsearch(&header->name, unstored->elements, unstored->length, sizeof(ListCell),
					 pg_qsort_strcmp))
			kept = lappend(kept, header);
	}
	return idem_headers_build(kept);
}
