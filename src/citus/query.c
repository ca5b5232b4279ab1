/*
 * query.c
 *	  Running SQL with kept plans, for tables that Citus has distributed.
 *
 * A request's queries run as the calling role.  Citus keeps one connection to a node for
 * each role, so under any other a key would not share a remote transaction with
 * the business rows, and every request would need a two-phase commit.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "citus/query.h"
#include "table/table.h"

static void
set_during_query(const char *name, const char *value)
{
	(void)
		set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/* Connect to SPI with a known search_path, and return the level that leave_spi() needs. */
static int
enter_spi(const IdemQuery *query)
{
	int level = NewGUCNestLevel();

	set_during_query("search_path", "pg_catalog, pg_temp");

	/* A plan that was made while the table was empty is kept as it grows. */
	if (query->by_key)
		set_during_query("enable_seqscan", "off");
	SPI_connect();
	return level;
}

static void
leave_spi(int level)
{
	SPI_finish();
	AtEOXact_GUC(true, level);
}

/* Plan the query, unless it has been for arguments of these types, and bind them. */
static ParamListInfo
plan_and_bind(IdemQuery *query, IdemFields arguments)
{
	ParamListInfo parameters = makeParamList(arguments.count);
	Oid *types = palloc(sizeof(Oid) * arguments.count);
	bool planned = query->plan != NULL;

	for (int i = 0; i < arguments.count; i++)
	{
		IdemField field = arguments.fields[i];

		parameters->params[i] =
			(ParamExternData){field.value, field.isnull, PARAM_FLAG_CONST, field.type};
		types[i] = field.type;
		planned = planned && SPI_getargtypeid(query->plan, i) == field.type;
	}

	if (!planned)
	{
		SPIPlanPtr plan = SPI_prepare(query->sql, arguments.count, types);

		if (plan == NULL || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare \"%s\"", query->sql);
		if (query->plan)
			SPI_freeplan(query->plan);
		query->plan = plan;
	}
	return parameters;
}

/* Copy the first row of the last result out of SPI's memory. */
static void
copy_first_row(IdemFields row)
{
	TupleDesc description = SPI_tuptable->tupdesc;
	HeapTuple tuple = SPI_copytuple(SPI_tuptable->vals[0]);

	for (int i = 0; i < row.count; i++)
	{
		IdemField *field = &row.fields[i];

		if (SPI_gettypeid(description, i + 1) != field->type)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("a column in schema idem_store is not of type %s",
						   format_type_be(field->type)),
					errhint("Undo any change to the tables, or run ALTER EXTENSION idempotency UPDATE."));
		field->value = SPI_getbinval(tuple, description, i + 1, &field->isnull);
	}
}

static Oid
extension_owner(void)
{
	HeapTuple schema = SearchSysCache1(NAMESPACENAME, CStringGetDatum(IDEM_SCHEMA));
	Oid owner;

	if (!HeapTupleIsValid(schema))
		elog(ERROR, "cache lookup failed for schema %s", IDEM_SCHEMA);
	owner = ((Form_pg_namespace) GETSTRUCT(schema))->nspowner;
	ReleaseSysCache(schema);
	return owner;
}

/* Run a statement, and return how many rows it gave or changed. */
uint64
idem_query(IdemQuery *query, IdemFields arguments, IdemFields first_row)
{
	int level = enter_spi(query);
	ParamListInfo parameters = plan_and_bind(query, arguments);
	uint64 count;
	Oid caller;
	int security;

	/* After an error, the rollback restores the caller. */
	GetUserIdAndSecContext(&caller, &security);
	if (query->as_owner)
		SetUserIdAndSecContext(extension_owner(), security | SECURITY_LOCAL_USERID_CHANGE);
	if (SPI_execute_plan_with_paramlist(query->plan, parameters, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", query->sql);
	SetUserIdAndSecContext(caller, security);

	count = SPI_processed;
	if (count > 0 && first_row.count > 0)
		copy_first_row(first_row);
	leave_spi(level);
	return count;
}

Portal
idem_query_open(IdemQuery *query, IdemFields arguments)
{
	int level = enter_spi(query);
	ParamListInfo parameters = plan_and_bind(query, arguments);
	Portal cursor = SPI_cursor_open_with_paramlist(NULL, query->plan, parameters, false);

	leave_spi(level);
	return cursor;
}

/* Read the next row, or close the cursor and return false. */
bool
idem_query_fetch(Portal cursor, IdemFields row)
{
	bool found;

	SPI_connect();
	SPI_cursor_fetch(cursor, true, 1);
	found = SPI_processed > 0;
	if (found)
		copy_first_row(row);
	else
		SPI_cursor_close(cursor);
	SPI_finish();
	return found;
}
