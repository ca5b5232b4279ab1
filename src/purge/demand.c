/*
 * demand.c
 *	  Starting the worker from a client's call, when there is no launcher.
 *
 * A row is overdue once it has been expired for a whole purge interval, which is
 * the longest that the launcher would have left it.  A backend looks for such
 * rows at most once a second, and a database gets at most one worker an interval.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/settings.h"
#include "common/shared.h"
#include "purge/purge.h"

#define NO_SLOT "no background worker slot is free"

static bool
is_recent(TimestampTz moment, TimestampTz now, IdemDuration interval)
{
	return moment != 0 && moment <= now && now < moment + interval;
}

static bool
any_overdue(TimestampTz moment)
{
	ListCell *cell;

	foreach (cell, idem_purge_tasks)
	{
		if (((const IdemPurgeTask *) lfirst(cell))->overdue(moment))
			return true;
	}
	return false;
}

/* Of the backends that find rows overdue at one time, one gets true. */
static bool
claim_request(TimestampTz last_seen, TimestampTz now)
{
	IdemPurgeState *state = idem_purge_state_lock(MyDatabaseId);
	bool claimed = state->requested_at == last_seen;

	if (claimed)
		state->requested_at = now;
	idem_purge_state_unlock();
	return claimed;
}

void
idem_purge_on_demand(void)
{
	static TimestampTz looked_at;
	IdemDuration interval = idem_seconds(idem_purge_interval);
	TimestampTz now = GetCurrentTimestamp();
	IdemPurgeState last;

	if (interval == 0 || !IsUnderPostmaster ||
		is_recent(looked_at, now, Min(interval, USECS_PER_SEC)))
		return;
	looked_at = now;

	last = idem_purge_state(MyDatabaseId);
	if (is_recent(last.requested_at, now, interval) || !any_overdue(now - interval) ||
		!claim_request(last.requested_at, now) || idem_worker_start(MyDatabaseId, NULL))
		return;

	/* This is for the operator, not the client, and is said once until a purge succeeds. */
	if (strcmp(last.error, NO_SLOT) != 0)
		ereport(LOG_SERVER_ONLY, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("idempotency cannot purge expired keys: " NO_SLOT),
				errhint("Raise max_worker_processes."), errhidestmt(true));
	idem_purge_report(NO_SLOT);
}
