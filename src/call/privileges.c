/*
 * privileges.c
 *	  Who may call what.
 *
 * The owner is whoever owns the database.  Other roles are listed in a table
 * that is dumped with the rest.  EXECUTE privileges would not do: a trusted
 * extension's functions belong to a superuser, so an owner who is not one could
 * not restore grants on them.
 *
 * Once the keys are sharded they are reached through SQL, as the calling role,
 * and being granted means having the privileges on that table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid_d.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "call/args.h"
#include "call/privileges.h"
#include "citus/query.h"
#include "table/table.h"

static const IdemColumn grant_columns[] = {{"role", REGROLEOID}};

static IdemTableDef grants = {
	.name = "grants",
	.ncolumns = lengthof(grant_columns),
	.columns = grant_columns,
	.nindexes = 1,
	.indexes = {{1, {0}}},
};

/* Before PostgreSQL 16, an owner who is NOINHERIT lacks the privileges of pg_database_owner. */
static bool
is_owner(Oid role)
{
	return has_privs_of_role(role, ROLE_PG_DATABASE_OWNER) || idem_owns_database(role);
}

/*
 * A parallel worker has its own list of reservations, which its leader's COMMIT
 * does not check.  A key reserved there would be paid and never stored.
 */
static void
check_access(const char *function, IdemAccess access)
{
	if (access == IDEM_WRITE)
	{
		PreventCommandIfReadOnly(function);
		PreventCommandIfParallelMode(function);
	}
}

/* Is it the owner, a granted role, or a member of one? */
bool
idem_role_is_granted(Oid role)
{
	/* The grant that last let someone in, good until the table is invalidated. */
	static Oid last_grant = InvalidOid;
	static uint64 last_generation;

	IdemTable table;
	IdemScan scan;
	Oid sharded;

	if (is_owner(role))
		return true;
	if (OidIsValid(last_grant) && last_generation == grants.generation &&
		has_privs_of_role(role, last_grant))
		return true;

	idem_table_open(&table, &grants, AccessShareLock);
	last_grant = InvalidOid;
	last_generation = grants.generation;
	sharded = idem_table_oid(IDEM_SHARDED_KEYS);
	if (OidIsValid(sharded))
	{
		idem_table_close(&table);
		return pg_class_aclcheck(sharded, role, ACL_UPDATE) == ACLCHECK_OK;
	}

	idem_scan_begin(&scan, &table, 0, NULL, 0, IDEM_SCAN_LATEST);
	while (!OidIsValid(last_grant) && idem_scan_next(&scan))
	{
		Oid granted = DatumGetObjectId(idem_scan_field(&scan, 0).value);

		if (has_privs_of_role(role, granted))
			last_grant = granted;
	}
	idem_scan_end(&scan);
	idem_table_close(&table);
	return OidIsValid(last_grant);
}

void
idem_require_owner(const char *function, IdemAccess access)
{
	if (!is_owner(GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for %s", function),
				errhint("Call it as the owner of the database."));
	check_access(function, access);
}

void
idem_require_grant(const char *function, IdemAccess access)
{
	if (!idem_role_is_granted(GetUserId()))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for %s", function),
			errhint("Have the owner of the database call idem_grant(%s).",
					quote_literal_cstr(quote_identifier(GetUserNameFromId(GetUserId(), false)))));
	check_access(function, access);
}

static bool
set_sharded_grant(IdemField role, bool wanted)
{
	static IdemQuery query = {"SELECT " IDEM_SCHEMA ".grant_shards($1, $2)", .as_owner = true};
	IdemField arguments[] = {role, idem_field(BOOLOID, BoolGetDatum(wanted))};
	IdemField changed[] = {{.type = BOOLOID}};

	(void) idem_query(&query, IDEM_FIELDS(arguments), IDEM_FIELDS(changed));
	return DatumGetBool(changed[0].value);
}

/* Add the role to the table or take it out, and say whether that changed anything. */
static bool
set_grant(Oid role, bool wanted)
{
	IdemField field = idem_field(REGROLEOID, ObjectIdGetDatum(role));
	IdemTable table;
	IdemScan scan;
	ScanKeyData key;
	bool present;

	/* This lock admits one change at a time, and every reader. */
	idem_table_open(&table, &grants, ShareRowExclusiveLock);
	if (OidIsValid(idem_table_oid(IDEM_SHARDED_KEYS)))
	{
		idem_table_close(&table);
		return set_sharded_grant(field, wanted);
	}

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, field.value);
	idem_scan_begin(&scan, &table, 0, &key, 1, IDEM_SCAN_LATEST);
	present = idem_scan_next(&scan);
	if (present && !wanted)
		(void) idem_table_delete(&table, &scan.slot->tts_tid, true);
	idem_scan_end(&scan);
	if (wanted && !present)
		idem_table_insert(&table, &field);

	if (present != wanted)
	{
		CacheInvalidateRelcache(table.relation);
		CommandCounterIncrement();
	}
	idem_table_close(&table);
	return present != wanted;
}

PG_FUNCTION_INFO_V1(idem_grant);
Datum
idem_grant(PG_FUNCTION_ARGS)
{
	Oid role = DatumGetObjectId(idem_arg_required(fcinfo, 0, REGROLEOID, "role"));

	idem_require_owner("idem_grant()", IDEM_WRITE);

	/* A regrole can be any number, which a future role might get. */
	(void) GetUserNameFromId(role, false);
	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(set_grant(role, true))));
}

PG_FUNCTION_INFO_V1(idem_revoke);
Datum
idem_revoke(PG_FUNCTION_ARGS)
{
	Oid role = DatumGetObjectId(idem_arg_required(fcinfo, 0, REGROLEOID, "role"));

	idem_require_owner("idem_revoke()", IDEM_WRITE);
	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(set_grant(role, false))));
}
