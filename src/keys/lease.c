/*
 * lease.c
 *	  Rules that taking a lease and using one have in common.
 */
#include "postgres.h"

#include "base/errors.h"
#include "keys/lease.h"

/*
 * Put a row under a new lease, keeping the old one's length if none is given.
 *
 * The token comes from the clock, because a counter would be wound back by a
 * restore and hand out a token that some old holder still has.  It stays below
 * 2^53, so it survives a trip through JSON and JavaScript.
 */
void
idem_lease_grant(IdemRow *row, IdemDuration lease, TimestampTz now)
{
	static int64 last_token;

	last_token = Max(now, last_token + 1);
	row->token = Max(last_token, row->token + 1);
	if (lease != IDEM_UNSET)
		row->lease = lease;
	row->lapses_at = now + row->lease;
}

/*
 * We read the newest row, whatever the caller's snapshot.  Under REPEATABLE
 * READ the caller could so get a lease's progress without seeing the business
 * rows that were committed with it, and write them again.
 */
void
idem_lease_check_snapshot(const IdemFound *found)
{
	if (found->too_new)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the lease on key %s has changed since this transaction's snapshot",
					   idem_quote(found->row.id.key)),
				errhint("Retry the transaction."));
}
