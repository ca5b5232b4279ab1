/*
 * headers.c
 *	  Reading HTTP headers from JSON, in the shapes that web servers have them.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/formatting.h"

#include "base/errors.h"
#include "message/headers.h"

/* How much of a header's name a message shows. */
#define NAME_SHOWN 64

/* A number such as 1e131071 takes a few bytes of jsonb, and 128 kB as text. */
#define MAX_NUMBER_LENGTH 64

/* Raise the error for headers that cannot be used.  It may show a name, but never a value. */
void
idem_headers_refuse(const char *problem, const char *name)
{
	int shown = name ? pg_mbcliplen(name, (int) strlen(name), NAME_SHOWN) : 0;

	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s", problem),
			name ? errdetail("The header is %s.", idem_quote(pnstrdup(name, shown))) : 0,
			errhint("Pass a JSON object that maps header names to one-line strings or to arrays of "
					"them, or an array of [name, value] pairs."));
}

static List *
append_line(List *headers, const char *name, const char *value, bool in_array)
{
	IdemHeader *header = palloc(sizeof(IdemHeader));

	*header = (IdemHeader){name, value, in_array};
	return lappend(headers, header);
}

List *
idem_headers_add(List *headers, const char *name, const char *value)
{
	return append_line(headers, name, value, false);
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
		idem_headers_refuse("a header's value is a number with too many digits", name);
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
		idem_headers_refuse("a header's value must be a string, a number, a boolean or an array of them",
							name);
	return value ? append_line(headers, name, value, in_array) : headers;
}

/* Append the lines of one object member or one pair. */
static List *
append_member(List *headers, const JsonbValue *key, const JsonbValue *value, bool skip_nested)
{
	const char *name = asc_tolower(key->val.string.val, key->val.string.len);
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue item;

	if (!is_json_array(value))
		return append_scalar(headers, name, value, false, skip_nested);
	if (JsonContainerSize(value->val.binary.data) == 0)
		return append_line(headers, name, NULL, true);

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
	if (key == NULL || key->type != jbvString)
		idem_headers_refuse("headers must be a JSON object, or an array of [name, value] pairs",
							NULL);
	return append_member(headers,
						 key,
						 getIthJsonbValueFromContainer(pair->val.binary.data, 1),
						 false);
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
			headers = append_member(headers, &item, &value, skip_nested);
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
