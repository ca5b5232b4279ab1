/*
 * demand.c
 *	  Asking for a worker from a client's call, when there is no launcher.
 *
 * This runs inside someone's payment, so it opens no table, takes no
 * heavyweight lock and allocates no shared memory.  It only asks: the worker
 * finds out whether anything has expired.  The time of the last request is
 * shared, so a database gets about one worker an interval however many
 * connections come and go.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/settings.h"
#include "purge/purge.h"
#include "purge/state.h"

/* A moment in the future is not recent, or a clock that is set back would stop the purge. */
static bool
is_within_interval(TimestampTz moment, TimestampTz now)
{
	return moment != 0 && moment <= now && now < moment + idem_seconds(idem_purge_interval);
}

void
idem_purge_on_demand(void)
{
	/* The last request that this backend knows of, so that it reads the state once an interval. */
	static TimestampTz requested_at;
	TimestampTz now = GetCurrentTimestamp();
	IdemPurgeState state;

	if (idem_purge_interval == 0 || !IsUnderPostmaster || is_within_interval(requested_at, now))
		return;

	/* Read the clock after the state, or a request made in between would lie in the future. */
	state = idem_purge_state_read(MyDatabaseId);
	now = GetCurrentTimestamp();
	requested_at = state.requested_at;
	if (is_within_interval(requested_at, now))
		return;

	requested_at = state.requested_at = now;
	if (!idem_purge_state_write(MyDatabaseId, &state))
		ereport(LOG_SERVER_ONLY,
				errcode_for_file_access(),
				errmsg("idempotency cannot purge expired keys: could not write a temporary file: %m"),
				errhidestmt(true));
	else
		(void) idem_worker_start(MyDatabaseId, NULL);
}
