/*
 * compat.h
 *	  Every difference between PostgreSQL 14 and 19 that the extension meets.
 */
#ifndef IDEM_COMPAT_H
#define IDEM_COMPAT_H

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/tableam.h"
#include "catalog/pg_database_d.h"
#include "common/jsonapi.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/jsonb.h"
#include "utils/rel.h"

#if PG_VERSION_NUM < 140000
#error "idempotency needs PostgreSQL 14 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM >= 170000
#include "common/file_utils.h" /* PG_TEMP_FILE_PREFIX */
#endif

/* The server's own macro for this changed its name, and its place, in 18. */
#define IDEM_NORETURN __attribute__((noreturn))

#if PG_VERSION_NUM < 150000
#define MarkGUCPrefixReserved(prefix) EmitWarningsOnPlaceholders(prefix)
#endif

/* A lexer over UTF-8 that checks escapes but leaves them as they are written. */
static inline JsonLexContext *
idem_json_lexer(const char *json, int length)
{
#if PG_VERSION_NUM >= 170000
	return makeJsonLexContextCstringLen(NULL, json, length, PG_UTF8, false);
#else
	return makeJsonLexContextCstringLen(unconstify(char *, json), length, PG_UTF8, false);
#endif
}

static inline IndexScanDesc
idem_index_beginscan(Relation table, Relation index, Snapshot snapshot, int nkeys)
{
#if PG_VERSION_NUM >= 190000
	return index_beginscan(table, index, snapshot, NULL, nkeys, 0, SO_NONE);
#elif PG_VERSION_NUM >= 180000
	return index_beginscan(table, index, snapshot, NULL, nkeys, 0);
#else
	return index_beginscan(table, index, snapshot, nkeys, 0);
#endif
}

/* Make the entry the executor's only relation, with the given columns as its SET list. */
static inline void
idem_init_range_table(EState *estate, RangeTblEntry *entry, Bitmapset *updated)
{
#if PG_VERSION_NUM >= 160000
	List *permissions = NIL;

	addRTEPermissionInfo(&permissions, entry)->updatedCols = updated;
#if PG_VERSION_NUM >= 180000
	ExecInitRangeTable(estate, list_make1(entry), permissions, bms_make_singleton(1));
#else
	ExecInitRangeTable(estate, list_make1(entry), permissions);
#endif
#else
	entry->updatedCols = updated;
	ExecInitRangeTable(estate, list_make1(entry));
#endif
}

static inline void
idem_init_recheck(EPQState *recheck, EState *estate)
{
#if PG_VERSION_NUM >= 160000
	EvalPlanQualInit(recheck, estate, NULL, NIL, -1, NIL);
#else
	EvalPlanQualInit(recheck, estate, NULL, NIL, -1);
#endif
}

/* A number for a process's transaction that, unlike an xid, it has from the start. */
static inline LocalTransactionId
idem_local_transaction(const PGPROC *process)
{
#if PG_VERSION_NUM >= 170000
	return process->vxid.lxid;
#else
	return process->lxid;
#endif
}

/* The process that began a virtual transaction, or one that has since taken its place, or NULL. */
static inline PGPROC *
idem_process_of(VirtualTransactionId transaction)
{
#if PG_VERSION_NUM >= 170000
	return ProcNumberGetProc(transaction.procNumber);
#else
	return BackendIdGetProc(transaction.backendId);
#endif
}

static inline bool
idem_owns_database(Oid role)
{
#if PG_VERSION_NUM >= 160000
	return object_ownercheck(DatabaseRelationId, MyDatabaseId, role);
#else
	return pg_database_ownercheck(MyDatabaseId, role);
#endif
}

/* The server's record of a setting or of its placeholder, or NULL. */
static inline struct config_generic *
idem_find_setting(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, true, ERROR);
#else
	for (int i = 0; i < GetNumConfigOptions(); i++)
		if (pg_strcasecmp(get_guc_variables()[i]->name, name) == 0)
			return get_guc_variables()[i];
	return NULL;
#endif
}

/*
 * Have a preloaded library's request for shared memory made at the right time.
 * The callback must call *previous, if that is set.
 */
static inline void
idem_on_shmem_request(void (*callback)(void), void (**previous)(void))
{
#if PG_VERSION_NUM >= 150000
	*previous = shmem_request_hook;
	shmem_request_hook = callback;
#else
	*previous = NULL;
	callback();
#endif
}

/* Keep a database's transaction_timeout from ending a background worker. */
static inline void
idem_disable_transaction_timeout(void)
{
#if PG_VERSION_NUM >= 170000
	SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
#endif
}

static inline TM_Result
idem_tuple_delete(Relation table, ItemPointer version, CommandId command, Snapshot snapshot,
				  bool wait)
{
	TM_FailureData failure;

#if PG_VERSION_NUM >= 190000
	return table_tuple_delete(table, version, command, 0, snapshot, InvalidSnapshot, wait, &failure);
#else
	return table_tuple_delete(table,
							  version,
							  command,
							  snapshot,
							  InvalidSnapshot,
							  wait,
							  &failure,
							  false);
#endif
}

/* A jsonb value under construction.  Start it zeroed, and read result after the last token. */
#if PG_VERSION_NUM >= 190000
typedef JsonbInState IdemJsonbBuilder;
#else
typedef struct IdemJsonbBuilder
{
	JsonbValue *result;
	JsonbParseState *state;
} IdemJsonbBuilder;
#endif

static inline void
idem_jsonb_push(IdemJsonbBuilder *builder, JsonbIteratorToken token, JsonbValue *value)
{
#if PG_VERSION_NUM >= 190000
	pushJsonbValue(builder, token, value);
#else
	builder->result = pushJsonbValue(&builder->state, token, value);
#endif
}

#endif
