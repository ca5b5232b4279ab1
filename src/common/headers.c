/*
 * headers.c
 *	  Reading HTTP headers from JSON, and writing them as JSON.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/formatting.h"

#include "common/errors.h"
#include "common/headers.h"

/* How much of a header's name a message shows. */
#define NAME_SHOWN 64

/* A number such as 1e131071 takes a few bytes of jsonb, and 128 kB as text. */
#define MAX_NUMBER_LENGTH 64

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

	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", problem),
			name ? errdetail("The header is %s.", idem_quote(pnstrdup(name, shown))) : 0,
			errhint("Pass a JSON object that maps header names to one-line strings or to arrays of "
					"them, or an array of [name, value] pairs."));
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

/* Is this item of a container an array?  Its elements are then in item->val.binary.data. */
static bool
is_json_array(const JsonbValue *item)
{
	return item->type == jbvBinary && JsonContainerIsArray(item->val.binary.data);
}

/* The text of a JSON string, number or boolean, or NULL for a JSON null. */
static const char *
scalar_text(const JsonbValue *scalar, const char *name)
{
	char *digits;

	if (scalar->type == jbvString)
		return pnstrdup(scalar->val.string.val, scalar->val.string.len);
	if (scalar->type == jbvBool)
		return scalar->val.boolean ? "true" : "false";
	if (scalar->type != jbvNumeric)
		return NULL;

	digits =
		DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(scalar->val.numeric)));
	if (strlen(digits) > MAX_NUMBER_LENGTH)
		refuse("a header's value is a number with too many digits", name);
	return digits;
}

/* Append a line for a scalar.  An object or array here is refused, unless skip_nested is set. */
static List *
append_scalar(List *headers, const char *name, const JsonbValue *item, bool in_array,
			  bool skip_nested)
{
	const char *value = scalar_text(item, name);

	CHECK_FOR_INTERRUPTS();
	if (item->type == jbvBinary && !skip_nested)
		refuse("a header's value must be a string, a number, a boolean or an array of them", name);
	return value ? append(headers, name, value, in_array) : headers;
}

/* Append the lines of one object member or one pair. */
static List *
append_lines(List *headers, const JsonbValue *key, const JsonbValue *value, bool skip_nested)
{
	const char *name = asc_tolower(key->val.string.val, key->val.string.len);
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue item;

	if (!is_json_array(value))
		return append_scalar(headers, name, value, false, skip_nested);
	if (JsonContainerSize(value->val.binary.data) == 0)
		return append(headers, name, NULL, true);

	iterator = JsonbIteratorInit(value->val.binary.data);
	while ((token = JsonbIteratorNext(&iterator, &item, true)) != WJB_DONE)
		if (token == WJB_ELEM)
			headers = append_scalar(headers, name, &item, true, skip_nested);
	return headers;
}

static List *
append_pair(List *headers, const JsonbValue *pair)
{
	JsonbValue *key = NULL;

	if (is_json_array(pair) && JsonContainerSize(pair->val.binary.data) == 2)
		key = getIthJsonbValueFromContainer(pair->val.binary.data, 0);
	if (key != NULL && key->type == jbvString)
		return append_lines(headers, key, getIthJsonbValueFromContainer(pair->val.binary.data, 1),
							false);
	refuse("headers must be a JSON object, or an array of [name, value] pairs", NULL);
	return NIL;
}

/* Only the shape of the JSON is checked, as a client may have sent the names and values. */
static List *
parse_headers(Jsonb *json, bool skip_nested)
{
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbIteratorToken token;
	JsonbValue item;
	JsonbValue value;
	List *headers = NIL;

	/* The iterator presents a lone scalar as an array's element, and it is refused as no pair. */
	while ((token = JsonbIteratorNext(&iterator, &item, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_ELEM)
			headers = append_pair(headers, &item);
		else if (token == WJB_KEY)
		{
			(void) JsonbIteratorNext(&iterator, &value, true);
			headers = append_lines(headers, &item, &value, skip_nested);
		}
	}
	return headers;
}

/* Read the headers of a response, which may be NULL. */
List *
idem_headers_parse(Jsonb *json)
{
	return json ? parse_headers(json, false) : NIL;
}

/* Is this the environment that CGI, WSGI, Rack or PHP gives a request? */
static bool
is_cgi_environment(Jsonb *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbIteratorToken token;
	JsonbValue key;

	while ((token = JsonbIteratorNext(&iterator, &key, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY && key.val.string.len >= 5 &&
			memcmp(key.val.string.val, "HTTP_", 5) == 0)
			return true;
	}
	return JB_ROOT_IS_OBJECT(json) &&
		   getKeyJsonValueFromContainer(&json->root, "REQUEST_METHOD", 14, &key) != NULL;
}

/*
 * Read the headers of a request.  An environment also holds the server's own
 * objects, which are skipped.  Anywhere else they are refused: the caller may
 * have passed the whole request, in which we would find no headers at all.
 *
 * A client can make plain headers look like an environment by sending one named
 * HTTP_X.  So names are never translated here; see idem_header_cgi_name().
 */
List *
idem_headers_parse_request(Jsonb *json)
{
	return parse_headers(json, is_cgi_environment(json));
}

/*
 * The name that a header has in a CGI environment (RFC 3875), in lower case.
 * A client can also send a header of that very name, so callers must never
 * let its value replace that of the plain name.
 */
const char *
idem_header_cgi_name(const char *name)
{
	bool unprefixed = strcmp(name, "content-type") == 0 || strcmp(name, "content-length") == 0;
	char *variable = psprintf("%s%s", unprefixed ? "" : "http_", name);

	for (char *hyphen = variable; (hyphen = strchr(hyphen, '-')) != NULL;)
		*hyphen = '_';
	return variable;
}

/* The values of the header with this lower-case name, in order, as a List of strings. */
List *
idem_header_values(List *headers, const char *name)
{
	List *values = NIL;
	ListCell *cell;

	foreach (cell, headers)
	{
		IdemHeader *header = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (header->value && strcmp(header->name, name) == 0)
			values = lappend(values, unconstify(char *, header->value));
	}
	return values;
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
