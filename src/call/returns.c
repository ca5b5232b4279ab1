/*
 * returns.c
 *	  Returning values from an SQL function.
 *
 * Results are checked against the declaration, as arguments are.  An older
 * declaration that lacks trailing columns gets those that it has.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/tuplestore.h"
#include "utils/typcache.h"

#include "call/args.h"
#include "call/returns.h"

static HeapTuple
form_declared_tuple(FunctionCallInfo fcinfo, TupleDesc declared, const IdemField *fields, int count)
{
	Datum *values = palloc(sizeof(Datum) * count);
	bool *nulls = palloc(sizeof(bool) * count);
	HeapTuple tuple;

	if (declared->natts > count)
		idem_wrong_declaration(fcinfo);
	for (int i = 0; i < declared->natts; i++)
	{
		if (TupleDescAttr(declared, i)->atttypid != fields[i].type)
			idem_wrong_declaration(fcinfo);
		values[i] = fields[i].value;
		nulls[i] = fields[i].isnull;
	}
	tuple = heap_form_tuple(declared, values, nulls);
	pfree(values);
	pfree(nulls);
	return tuple;
}

Datum
idem_return(FunctionCallInfo fcinfo, IdemField field)
{
	if (get_fn_expr_rettype(fcinfo->flinfo) != field.type)
		idem_wrong_declaration(fcinfo);
	fcinfo->isnull = field.isnull;
	return field.value;
}

Datum
idem_return_row(FunctionCallInfo fcinfo, const IdemField *fields, int count)
{
	/* A named type is in the type cache, which saves copying its description. */
	TupleDesc declared =
		lookup_rowtype_tupdesc_noerror(get_fn_expr_rettype(fcinfo->flinfo), -1, true);
	HeapTuple tuple;

	if (declared == NULL)
	{
		if (get_call_result_type(fcinfo, NULL, &declared) != TYPEFUNC_COMPOSITE)
			idem_wrong_declaration(fcinfo);
		declared = BlessTupleDesc(declared);
	}
	tuple = form_declared_tuple(fcinfo, declared, fields, count);
	ReleaseTupleDesc(declared);
	return HeapTupleGetDatum(tuple);
}

void
idem_rows_begin(FunctionCallInfo fcinfo)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext caller;

	if (set == NULL || !IsA(set, ReturnSetInfo) || !(set->allowedModes & SFRM_Materialize) ||
		set->expectedDesc == NULL)
		idem_wrong_declaration(fcinfo);

	caller = MemoryContextSwitchTo(set->econtext->ecxt_per_query_memory);
	set->returnMode = SFRM_Materialize;
	set->setDesc = CreateTupleDescCopy(set->expectedDesc);
	set->setResult =
		tuplestore_begin_heap((set->allowedModes & SFRM_Materialize_Random) != 0, false, work_mem);
	MemoryContextSwitchTo(caller);
}

void
idem_rows_add(FunctionCallInfo fcinfo, const IdemField *fields, int count)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	HeapTuple tuple = form_declared_tuple(fcinfo, set->setDesc, fields, count);

	tuplestore_puttuple(set->setResult, tuple);
	heap_freetuple(tuple);
}
