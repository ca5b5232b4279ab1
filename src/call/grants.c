/*
 * grants.c
 *	  The roles that idem_grant() has let in.
 *
 * They are listed in a table that is dumped with the rest.  EXECUTE privileges
 * would not do: a trusted extension's functions belong to a superuser, so an
 * owner who is not one could not restore grants on them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"

#include "call/grants.h"
#include "table/table.h"

const IdemGrantKeeper *idem_other_grant_keeper = NULL;

static const IdemColumn grant_columns[] = {{"role", REGROLEOID}};

static IdemTableDef grants = {
	.name = "grants",
	.ncolumns = lengthof(grant_columns),
	.columns = grant_columns,
	.nindexes = 1,
	.indexes = {{1, {0}}},
};

static bool
grants_are_kept_elsewhere(void)
{
	return idem_other_grant_keeper && idem_other_grant_keeper->in_charge();
}

/* Is it a granted role, or a member of one? */
bool
idem_has_grant(Oid role)
{
	/* The grant that last let someone in, good until the table is invalidated. */
	static Oid last_grant = InvalidOid;
	static uint64 last_generation;

	IdemTable table;
	IdemScan scan;

	if (OidIsValid(last_grant) && last_generation == grants.generation &&
		has_privs_of_role(role, last_grant))
		return true;

	idem_table_open(&table, &grants, AccessShareLock);
	last_grant = InvalidOid;
	last_generation = grants.generation;
	if (grants_are_kept_elsewhere())
	{
		idem_table_close(&table);
		return idem_other_grant_keeper->has_grant(role);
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

/* Add the role to the table or take it out, and say whether that changed anything. */
bool
idem_set_grant(Oid role, bool wanted)
{
	IdemField field = idem_field(REGROLEOID, ObjectIdGetDatum(role));
	IdemTable table;
	IdemScan scan;
	ScanKeyData key;
	bool present;

	/* This lock admits one change at a time, and every reader. */
	idem_table_open(&table, &grants, ShareRowExclusiveLock);
	if (grants_are_kept_elsewhere())
	{
		idem_table_close(&table);
		return idem_other_grant_keeper->set_grant(role, wanted);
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
