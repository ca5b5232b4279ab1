/*
 * floor.c
 *	  A reserve and a complete that do nothing: what the benchmark's loop costs by itself.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(floor_expect);
PG_FUNCTION_INFO_V1(floor_reserve);
PG_FUNCTION_INFO_V1(floor_complete);

static bool replaying;

Datum
floor_expect(PG_FUNCTION_ARGS)
{
	replaying = PG_GETARG_BOOL(0);
	PG_RETURN_VOID();
}

/* Return a row of an outcome and a status. */
Datum
floor_reserve(PG_FUNCTION_ARGS)
{
	TupleDesc description = lookup_rowtype_tupdesc(get_fn_expr_rettype(fcinfo->flinfo), -1);
	Datum values[] = {CStringGetTextDatum(replaying ? "replay" : "new"), Int32GetDatum(201)};
	bool nulls[] = {false, !replaying};
	HeapTuple tuple = heap_form_tuple(description, values, nulls);

	ReleaseTupleDesc(description);
	return HeapTupleGetDatum(tuple);
}

Datum
floor_complete(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}
