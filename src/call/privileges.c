/*
 * privileges.c
 *	  Who may call what.
 *
 * The owner is whoever owns the database.  Other roles are let in by a grant.
 */
#include "postgres.h"

#include "catalog/pg_authid_d.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"

#include "call/args.h"
#include "call/grants.h"
#include "call/privileges.h"
#include "call/returns.h"

/* Before PostgreSQL 16, an owner who is NOINHERIT lacks the privileges of pg_database_owner. */
static bool
is_database_owner(Oid role)
{
	return has_privs_of_role(role, ROLE_PG_DATABASE_OWNER) || idem_owns_database(role);
}

/*
 * A parallel worker has its own list of reservations, which its leader's COMMIT
 * does not check.  A key reserved there would be paid and never stored.
 */
static void
check_may_write(const char *function, IdemAccess access)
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
	return is_database_owner(role) || idem_has_grant(role);
}

void
idem_require_owner(const char *function, IdemAccess access)
{
	if (!is_database_owner(GetUserId()))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for %s", function),
				errhint("Call it as the owner of the database."));
	check_may_write(function, access);
}

void
idem_require_grant(const char *function, IdemAccess access)
{
	if (!idem_role_is_granted(GetUserId()))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for %s", function),
				errhint("Have the owner of the database call idem_grant(%s).",
						quote_literal_cstr(quote_identifier(GetUserNameFromId(GetUserId(),
																			  false)))));
	check_may_write(function, access);
}

/* For a function that shows figures and no key: a grant or pg_monitor will do. */
void
idem_require_monitor(const char *function)
{
	if (!has_privs_of_role(GetUserId(), ROLE_PG_MONITOR))
		idem_require_grant(function, IDEM_READ);
}

PG_FUNCTION_INFO_V1(idem_grant);
Datum
idem_grant(PG_FUNCTION_ARGS)
{
	Oid role = DatumGetObjectId(idem_arg_required(fcinfo, 0, REGROLEOID, "role"));

	idem_require_owner("idem_grant()", IDEM_WRITE);

	/* A regrole can be any number, which a future role might get. */
	(void) GetUserNameFromId(role, false);
	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(idem_set_grant(role, true))));
}

PG_FUNCTION_INFO_V1(idem_revoke);
Datum
idem_revoke(PG_FUNCTION_ARGS)
{
	Oid role = DatumGetObjectId(idem_arg_required(fcinfo, 0, REGROLEOID, "role"));

	idem_require_owner("idem_revoke()", IDEM_WRITE);
	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(idem_set_grant(role, false))));
}
