/*
 * api.c
 *	  The SQL functions that purge, and those that report to operators.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "utils/fmgroids.h"

#include "base/counters.h"
#include "base/settings.h"
#include "call/args.h"
#include "call/privileges.h"
#include "call/returns.h"
#include "keys/store.h"
#include "purge/purge.h"
#include "purge/state.h"

PG_FUNCTION_INFO_V1(idem_purge);
PG_FUNCTION_INFO_V1(idem_purge_if_due);
PG_FUNCTION_INFO_V1(idem_status);
PG_FUNCTION_INFO_V1(idem_stats);

/* How long a package waits between two calls of idem_purge_if_due(), in seconds. */
#define CALL_INTERVAL 60

/* Delete up to max_rows expired rows of any table, in the caller's transaction. */
static int64
purge_rows(int64 max_rows)
{
	int64 deleted = 0;
	ListCell *cell;

	foreach (cell, idem_purge_tasks)
	{
		IdemPurgeBatch batch = {GetCurrentTimestamp(), max_rows - deleted, DT_NOBEGIN};

		if (batch.max_rows > 0)
			deleted += ((const IdemPurgeTask *) lfirst(cell))->purge(&batch);
	}
	idem_count(IDEM_PURGED, deleted);
	return deleted;
}

Datum
idem_purge(PG_FUNCTION_ARGS)
{
	int64 max_rows = idem_purge_batch_size;
	int64 deleted;
	IdemPurgeState state;
	Datum given;

	idem_require_grant("idem_purge()", IDEM_WRITE);
	if (idem_arg(fcinfo, 0, INT8OID, &given))
		max_rows = DatumGetInt64(given);
	if (max_rows < 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_rows must not be negative"),
				errhint("Pass NULL for one batch of idempotency.purge_batch_size rows."));

	deleted = purge_rows(max_rows);
	state = idem_purge_state_read(MyDatabaseId);
	idem_purge_state_set_result(&state, NULL);
	(void) idem_purge_state_write(MyDatabaseId, &state);
	return idem_return(fcinfo, idem_field(INT8OID, Int64GetDatum(deleted)));
}

/*
 * The worker purges, so the caller stands in only while no worker can be
 * started.  That failure stays in idem_status(), for the operator to mend.
 */
Datum
idem_purge_if_due(PG_FUNCTION_ARGS)
{
	LOCKTAG lock = idem_lock_tag(IDEM_PURGE_LOCK_CLASS, 0);
	IdemPurgeState state = idem_purge_state_read(MyDatabaseId);
	bool more = false;

	idem_require_grant("idem_purge_if_due()", IDEM_WRITE);
	if (idem_purge_interval > 0 && strcmp(state.error, IDEM_NO_SLOT) == 0 && idem_lock_try(&lock))
		more = purge_rows(idem_purge_batch_size) >= idem_purge_batch_size;
	return idem_return(fcinfo, idem_field(INT4OID, Int32GetDatum(more ? 0 : CALL_INTERVAL)));
}

/* The size of the extension's tables in a schema, with their indexes. */
static int64
schema_bytes(Oid schema)
{
	Relation catalog = table_open(RelationRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	int64 bytes = 0;

	ScanKeyInit(&key,
				Anum_pg_class_relnamespace,
				BTEqualStrategyNumber,
				F_OIDEQ,
				ObjectIdGetDatum(schema));
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_class relation = (Form_pg_class) GETSTRUCT(tuple);
		LOCAL_FCINFO(call, 1);

		/* Not DirectFunctionCall1(), as the size of a table that has just been dropped is NULL. */
		InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
		call->args[0] = (NullableDatum){ObjectIdGetDatum(relation->oid), false};
		if (relation->relkind == RELKIND_RELATION &&
			OidIsValid(getExtensionOfObject(RelationRelationId, relation->oid)))
		{
			Datum size = pg_total_relation_size(call);

			bytes += call->isnull ? 0 : DatumGetInt64(size);
		}
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return bytes;
}

static Datum
return_status(FunctionCallInfo fcinfo, IdemSummary summary, int64 bytes)
{
	IdemPurgeState state = idem_purge_state_read(MyDatabaseId);
	IdemField fields[] = {
		idem_field(BOOLOID, BoolGetDatum(idem_preloaded)),
		idem_field(INT8OID, Int64GetDatum(summary.keys)),
		idem_field(INT8OID, Int64GetDatum(summary.expired)),
		idem_time_field(summary.oldest_expired_at),
		idem_field(INT8OID, Int64GetDatum(summary.abandoned)),
		idem_field(INT8OID, Int64GetDatum(bytes)),
		idem_time_field(state.purged_at ? state.purged_at : IDEM_NEVER),
		idem_text_field(state.error[0] ? state.error : NULL),
	};

	return idem_return_row(fcinfo, fields, lengthof(fields));
}

Datum
idem_status(PG_FUNCTION_ARGS)
{
	IdemStore store;
	IdemSummary summary;
	Oid schema;

	idem_require_monitor("idem_status()");
	idem_store_open(&store, AccessShareLock);
	schema = RelationGetNamespace(store.table.relation);
	summary = store.ops->summarize(&store, GetCurrentTimestamp());
	idem_store_close(&store);
	return return_status(fcinfo, summary, schema_bytes(schema) + summary.outside_bytes);
}

Datum
idem_stats(PG_FUNCTION_ARGS)
{
	idem_require_monitor("idem_stats()");
	if (!idem_preloaded)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("idem_stats() needs the library to be preloaded"),
				errhint("Add idempotency to shared_preload_libraries, and restart the server."));

	idem_rows_begin(fcinfo);
	for (int outcome = 0; outcome < IDEM_OUTCOME_COUNT; outcome++)
	{
		IdemField fields[] = {
			idem_text_field(idem_outcome_names[outcome]),
			idem_field(INT8OID, Int64GetDatum(idem_counted(outcome))),
		};

		idem_rows_add(fcinfo, fields, lengthof(fields));
	}
	return (Datum) 0;
}
