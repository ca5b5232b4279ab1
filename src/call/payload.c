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
 * Refuse jsonb that is too large as text, before that text is made.  A number
 * such as 1e131071 is stored in a few bytes, and written out in full.
 */
static void
check_jsonb_text_size(Jsonb *jsonb, const char *name)
{
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue item;
	Size at_least = 0;

	if ((uint64) VARSIZE(jsonb) * MAX_EXPANSION <= (uint64) idem_max_payload_size)
		return;

	iterator = JsonbIteratorInit(&jsonb->root);
	while ((token = JsonbIteratorNext(&iterator, &item, false)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY || token == WJB_VALUE || token == WJB_ELEM)
			at_least += least_text_length(&item);
		if (at_least > (Size) idem_max_payload_size)
			ereport(ERROR,
					errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("%s is too large: as text it is past the limit of %d bytes",
						   name,
						   idem_max_payload_size),
					errhint("Pass less, or raise idempotency.max_payload_size."));
	}
}

IdemPayload
idem_arg_payload(FunctionCallInfo fcinfo, int n, const char *name)
{
	Oid type = idem_arg_payload_type(fcinfo, n, name);
	IdemPayload payload = {0};

	if (!idem_arg_given(fcinfo, n))
		return payload;

	if (type == JSONBOID)
	{
		Jsonb *jsonb = PG_GETARG_JSONB_P(n);
		StringInfoData json;

		check_jsonb_text_size(jsonb, name);

		/* Leave room for the length word, so that the text is not copied again. */
		initStringInfo(&json);
		appendStringInfoSpaces(&json, VARHDRSZ);
		JsonbToCString(&json, &jsonb->root, (int) VARSIZE(jsonb));
		idem_check_size(json.len - VARHDRSZ, name);
		SET_VARSIZE(json.data, json.len);
		payload.text = (text *) json.data;
		return payload;
	}

	idem_check_size(toast_raw_datum_size(PG_GETARG_DATUM(n)) - VARHDRSZ, name);
	if (type == BYTEAOID)
		payload.binary = PG_GETARG_BYTEA_PP(n);
	else
		payload.text = PG_GETARG_TEXT_PP(n);
	return payload;
}
