/*
 * admin.c
 *	  The SQL functions that look at stored keys and erase them.
 */
#include "postgres.h"

#include "access/subtrans.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "call/args.h"
#include "call/privileges.h"
#include "call/returns.h"
#include "keys/keys.h"
#include "keys/reservations.h"
#include "keys/store.h"

PG_FUNCTION_INFO_V1(idem_inspect);
PG_FUNCTION_INFO_V1(idem_abandoned);
PG_FUNCTION_INFO_V1(idem_forget);
PG_FUNCTION_INFO_V1(idem_forget_scope);
PG_FUNCTION_INFO_V1(idem_reset);

/* Kind comes before key in the index, so one key is found by trying each kind. */
static List *kinds = NIL;

void
idem_register_kind(const char *kind)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	kinds = lappend(kinds, pstrdup(kind));
	MemoryContextSwitchTo(caller);
}

static void
visit_all(LOCKMODE lockmode, IdemFilter filter, IdemVisitor visit, void *context)
{
	IdemStore store;

	idem_store_open(&store, lockmode);
	store.ops->list(&store, filter, visit, context);
	idem_store_close(&store);
}

/* Is some transaction at work on the key?  Its pid is 0 if it is a prepared one. */
static bool
find_holder(IdemKey id, const IdemFound *found, int *pid)
{
	LOCKTAG lock = idem_lock_for(id);

	if (idem_reservation_find(id))
		*pid = MyProcPid;
	else if (found->pending)
		*pid = BackendXidGetPid(SubTransGetTopmostTransaction(found->writer));
	else
		return idem_lock_holder(&lock, pid);
	return true;
}

static const char *
state_of(const IdemRow *row)
{
	TimestampTz now = GetCurrentTimestamp();

	if (idem_row_is_lease(row))
		return row->lapses_at > now ? "leased" : "lapsed";
	return row->expires_at > now ? "completed" : "expired";
}

static void
add_inspected(FunctionCallInfo fcinfo, const IdemRow *row, const char *state, int pid)
{
	int status = row->response.status;
	IdemField fields[] = {
		idem_text_field(row->id.key),
		idem_text_field(row->id.kind),
		idem_text_field(state),
		idem_text_field(row->operation),
		idem_field_if(status != IDEM_NO_STATUS, INT4OID, Int32GetDatum(status)),
		idem_time_field(row->created_at),
		idem_time_field(row->expires_at),
		idem_field_if(row->attempt != 0, INT4OID, Int32GetDatum(row->attempt)),
		idem_pointer_field(JSONBOID,
						   row->progress ? pg_detoast_datum((struct varlena *) row->progress)
										 : NULL),
		idem_field_if(pid != 0, INT4OID, Int32GetDatum(pid)),
		idem_time_field(row->lapses_at),
	};

	idem_rows_add(fcinfo, fields, lengthof(fields));
}

static void
inspect_key(IdemStore *store, IdemKey id, FunctionCallInfo fcinfo)
{
	IdemFound found;
	int pid;
	bool held;

	store->ops->find(store, id, &found);
	held = find_holder(id, &found, &pid);

	if (found.exists && (!held || found.row.expires_at > GetCurrentTimestamp()))
		add_inspected(fcinfo,
					  &found.row,
					  state_of(&found.row),
					  idem_row_is_lease(&found.row) ? pid : 0);
	else if (held)
	{
		/* Another transaction's reservation is only a lock, which tells nothing more. */
		IdemRow unknown = idem_row_new(id, IDEM_NEVER);

		unknown.operation = NULL;
		unknown.attempt = 0;
		add_inspected(fcinfo, &unknown, "in_progress", pid);
	}
}

static void
inspect_row(IdemStore *store, const IdemRow *row, void *fcinfo)
{
	if (!idem_row_is_lease(row) && row->expires_at > GetCurrentTimestamp())
		add_inspected(fcinfo, row, state_of(row), 0);
	else
		inspect_key(store, row->id, fcinfo);
}

Datum
idem_inspect(PG_FUNCTION_ARGS)
{
	IdemKey id;
	IdemStore store;
	Datum unused;
	ListCell *cell;

	idem_require_owner("idem_inspect()", IDEM_READ);
	id.scope = idem_arg_name(fcinfo, 0, "scope");
	idem_rows_begin(fcinfo);
	if (!idem_arg(fcinfo, 1, TEXTOID, &unused))
	{
		visit_all(AccessShareLock, (IdemFilter){.scope = id.scope}, inspect_row, fcinfo);
		return (Datum) 0;
	}

	id.key = idem_arg_name(fcinfo, 1, "key");
	idem_store_open(&store, AccessShareLock);
	foreach (cell, kinds)
	{
		id.kind = lfirst(cell);
		inspect_key(&store, id, fcinfo);
	}
	idem_store_close(&store);
	return (Datum) 0;
}

static void
add_if_lapsed(IdemStore *store, const IdemRow *row, void *fcinfo)
{
	if (row->lapses_at <= GetCurrentTimestamp())
	{
		IdemField fields[] = {
			idem_text_field(row->id.scope),
			idem_text_field(row->id.key),
			idem_text_field(row->operation),
			idem_field(INT4OID, Int32GetDatum(row->attempt)),
			idem_pointer_field(JSONBOID,
							   row->progress ? pg_detoast_datum((struct varlena *) row->progress)
											 : NULL),
			idem_time_field(row->created_at),
			idem_time_field(row->lapses_at),
		};

		idem_rows_add(fcinfo, fields, lengthof(fields));
	}
}

Datum
idem_abandoned(PG_FUNCTION_ARGS)
{
	idem_require_grant("idem_abandoned()", IDEM_READ);
	idem_rows_begin(fcinfo);
	visit_all(AccessShareLock, (IdemFilter){.only_leases = true}, add_if_lapsed, fcinfo);
	return (Datum) 0;
}

typedef struct Erasure
{
	bool force;
	int64 deleted;
	int64 spared;
} Erasure;

/* Like DELETE, this waits for a transaction that is changing the row, and then looks again. */
static void
forget_key(IdemStore *store, IdemKey id, Erasure *erasure)
{
	IdemFound found;

	do
	{
		CHECK_FOR_INTERRUPTS();
		store->ops->find(store, id, &found);
		if (!found.exists)
			return;
		if (idem_row_is_lease(&found.row) && !erasure->force)
		{
			erasure->spared++;
			return;
		}
	} while (!store->ops->delete (store, &found, true));

	idem_reservation_close_lease(id);
	erasure->deleted++;
}

static void
forget_row(IdemStore *store, const IdemRow *row, void *erasure)
{
	forget_key(store, row->id, erasure);
}

static Datum
return_erasure(FunctionCallInfo fcinfo, const Erasure *erasure)
{
	if (erasure->spared > 0)
		ereport(WARNING,
				errcode(ERRCODE_OBJECT_IN_USE),
				errmsg_plural("%lld unfinished lease was kept",
							  "%lld unfinished leases were kept",
							  erasure->spared,
							  (long long) erasure->spared),
				errdetail("An unfinished lease may be the only record of a charge."),
				errhint("Finish it after idem_resume(), or pass force => true."));
	return idem_return(fcinfo, idem_field(INT8OID, Int64GetDatum(erasure->deleted)));
}

Datum
idem_forget(PG_FUNCTION_ARGS)
{
	Erasure erasure = {.force = idem_arg_bool_or(fcinfo, 2, false)};
	IdemKey id;
	IdemStore store;
	ListCell *cell;

	idem_require_owner("idem_forget()", IDEM_WRITE);
	id.scope = idem_arg_name(fcinfo, 0, "scope");
	id.key = idem_arg_name(fcinfo, 1, "key");

	idem_store_open(&store, RowExclusiveLock);
	foreach (cell, kinds)
	{
		id.kind = lfirst(cell);
		forget_key(&store, id, &erasure);
	}
	idem_store_close(&store);
	return return_erasure(fcinfo, &erasure);
}

Datum
idem_forget_scope(PG_FUNCTION_ARGS)
{
	Erasure erasure = {.force = idem_arg_bool_or(fcinfo, 1, false)};

	idem_require_owner("idem_forget_scope()", IDEM_WRITE);
	visit_all(RowExclusiveLock,
			  (IdemFilter){.scope = idem_arg_name(fcinfo, 0, "scope")},
			  forget_row,
			  &erasure);
	return return_erasure(fcinfo, &erasure);
}

Datum
idem_reset(PG_FUNCTION_ARGS)
{
	Erasure erasure = {.force = true};

	idem_require_owner("idem_reset()", IDEM_WRITE);
	visit_all(RowExclusiveLock, (IdemFilter){0}, forget_row, &erasure);
	return return_erasure(fcinfo, &erasure);
}
