/*
 * citus.c
 *	  What changes outside the store once Citus is in use.
 *
 * Sharded keys are reached through SQL, as the calling role.  So being granted
 * then means having the privileges on that table, which Citus keeps the same on
 * every node.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_namespace_d.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "citus/citus.h"
#include "citus/query.h"

/* Has Citus moved the table's rows to shards, leaving an empty shell here? */
static bool
is_distributed(Oid table)
{
	Oid catalog_oid = get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	if (!OidIsValid(catalog_oid))
		return false;

	catalog = table_open(catalog_oid, AccessShareLock);
	ScanKeyInit(&key,
				get_attnum(catalog_oid, "logicalrelid"),
				BTEqualStrategyNumber,
				F_OIDEQ,
				ObjectIdGetDatum(table));
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* Direct access would find the empty shell, and call every key new. */
static void
refuse_distributed_table(Relation table)
{
	if (is_distributed(RelationGetRelid(table)))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s.%s was distributed by hand, not by idem_distribute()",
					   IDEM_SCHEMA,
					   RelationGetRelationName(table)),
				errhint("Call undistribute_table() on it, and then idem_distribute()."));
}

static bool
keys_are_sharded(void)
{
	return OidIsValid(idem_table_oid(IDEM_SHARDED_KEYS));
}

static bool
has_sharded_grant(Oid role)
{
	return pg_class_aclcheck(idem_table_oid(IDEM_SHARDED_KEYS), role, ACL_UPDATE) == ACLCHECK_OK;
}

static bool
set_sharded_grant(Oid role, bool wanted)
{
	static IdemQuery query = {"SELECT " IDEM_SCHEMA ".grant_shards($1, $2)", .as_owner = true};
	IdemField arguments[] = {idem_field(REGROLEOID, ObjectIdGetDatum(role)),
							 idem_field(BOOLOID, BoolGetDatum(wanted))};
	IdemField changed[] = {{.type = BOOLOID}};

	(void) idem_query(&query, IDEM_FIELDS(arguments), IDEM_FIELDS(changed));
	return DatumGetBool(changed[0].value);
}

void
idem_citus_init(void)
{
	static const IdemGrantKeeper sharded_grants = {keys_are_sharded,
												   has_sharded_grant,
												   set_sharded_grant};

	idem_other_store = &idem_sharded_store;
	idem_other_grant_keeper = &sharded_grants;
	idem_table_check_hook = refuse_distributed_table;
}
