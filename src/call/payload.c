/*
 * payload.c
 *	  Reading a request, a response or a cached value, whatever SQL type it arrives in.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "call/args.h"
#include "call/payload.h"

/* No byte of jsonb is more than this many of text: a number takes 10, and has 131,072 digits. */
#define MAX_EXPANSION 16384

/* The size of jsonb whose text is too large to be made. */
#define UNMEASURED SIZE_MAX

static bool
is_payload_type(Oid type)
{
	return type == TEXTOID || type == BYTEAOID || type == VARCHAROID || type == JSONOID ||
		   type == JSONBOID;
}

/* The argument's base type.  Others are refused because their text depends on settings. */
Oid
idem_arg_payload_type(FunctionCallInfo fcinfo, int n, const char *name)
{
	Oid type = n < PG_NARGS() ? get_fn_expr_argtype(fcinfo->flinfo, n) : TEXTOID;

	if (!OidIsValid(type))
		idem_wrong_declaration(fcinfo);
	if (!is_payload_type(type))
		type = getBaseType(type);
	if (!is_payload_type(type))
		ereport(ERROR,
				errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("%s cannot be of type %s", name, format_type_be(type)),
				errhint("Pass bytea, text, varchar, json or jsonb."));
	return type;
}

static Size
least_text_length(const JsonbValue *scalar)
{
	char *digits;
	Size length;

	if (scalar->type != jbvNumeric)
		return scalar->type == jbvString ? scalar->val.string.len + 2 : 4;

	digits =
		DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(scalar->val.numeric)));
	length = strlen(digits);
	pfree(digits);
	return length;
}

/*
 * Could the text of this jsonb be within the limit?  We ask before that text is
 * made, as a number such as 1e131071 is stored in a few bytes and written out in full.
 */
static bool
jsonb_text_may_fit(Jsonb *jsonb)
{
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue item;
	Size at_least = 0;

	if ((uint64) VARSIZE(jsonb) * MAX_EXPANSION <= (uint64) idem_max_payload_size)
		return true;

	iterator = JsonbIteratorInit(&jsonb->root);
	while ((token = JsonbIteratorNext(&iterator, &item, false)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY || token == WJB_VALUE || token == WJB_ELEM)
			at_least += least_text_length(&item);
		if (at_least > (Size) idem_max_payload_size)
			return false;
	}
	return true;
}

static text *
jsonb_text(Jsonb *jsonb)
{
	StringInfoData json;

	/* Leave room for the length word, so that the text is not copied again. */
	initStringInfo(&json);
	appendStringInfoSpaces(&json, VARHDRSZ);
	JsonbToCString(&json, &jsonb->root, (int) VARSIZE(jsonb));
	SET_VARSIZE(json.data, json.len);
	return (text *) json.data;
}

/* Return the argument's size, or UNMEASURED.  *payload is empty if that is past the limit. */
static Size
read_payload(FunctionCallInfo fcinfo, int n, const char *name, IdemPayload *payload)
{
	Oid type = idem_arg_payload_type(fcinfo, n, name);
	Datum value;
	Size size;

	*payload = (IdemPayload){0};
	if (!idem_arg_given(fcinfo, n))
		return 0;

	value = PG_GETARG_DATUM(n);
	if (type == JSONBOID)
	{
		Jsonb *jsonb = DatumGetJsonbP(value);

		if (!jsonb_text_may_fit(jsonb))
			return UNMEASURED;
		value = PointerGetDatum(jsonb_text(jsonb));
	}

	size = toast_raw_datum_size(value) - VARHDRSZ;
	if (size > (Size) idem_max_payload_size)
		return size;
	if (type == BYTEAOID)
		payload->binary = DatumGetByteaPP(value);
	else
		payload->text = DatumGetTextPP(value);
	return size;
}

/* For what a client sent: a payload that is too large is no error of the program's. */
bool
idem_arg_payload_if_fits(FunctionCallInfo fcinfo, int n, const char *name, IdemPayload *payload)
{
	return read_payload(fcinfo, n, name, payload) <= (Size) idem_max_payload_size;
}

IdemPayload
idem_arg_payload(FunctionCallInfo fcinfo, int n, const char *name)
{
	IdemPayload payload;
	Size size = read_payload(fcinfo, n, name, &payload);

	if (size == UNMEASURED)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s is too large: as text it is past the limit of %d bytes",
					   name,
					   idem_max_payload_size),
				errhint("Pass less, or raise idempotency.max_payload_size."));
	idem_check_size(size, name);
	return payload;
}
