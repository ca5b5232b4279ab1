/*
 * standby.c
 *	  Keeping a replay from outrunning the synchronous standby.
 *
 * A commit becomes visible when its wait for the standby is cut short, by a
 * cancel or a restart.  A retry then gets a replay, which writes nothing and so
 * waits for nothing.  If the primary is lost at that point, a client has been
 * told of a payment that is gone.
 *
 * So where a synchronous standby is set, such a transaction writes to the WAL as
 * it commits.  The commit then waits until the standby has that record, and
 * with it every earlier one.  idempotency.synchronous_replay turns this off.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/syncrep.h"

#include "base/settings.h"
#include "keys/standby.h"

/* Has this transaction answered from a stored key?  A savepoint's rollback does not unsay that. */
static bool must_wait;

/* Call this when the caller is about to be told that a key is completed. */
void
idem_standby_must_have(IdemStore *store, const IdemFound *found)
{
	if (SyncRepStandbyNames[0] == '\0' || !idem_synchronous_replay || RecoveryInProgress())
		return;
	must_wait = true;
	if (store->ops->enlist)
		store->ops->enlist(store, found);
}

static void
make_commit_wait(XactEvent event, void *unused)
{
	if (must_wait && (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE))
	{
		/* Servers before 17 ignore the last argument, which says not to flush now. */
		DirectFunctionCall4(pg_logical_emit_message_text,
							BoolGetDatum(true),
							CStringGetTextDatum("idempotency"),
							CStringGetTextDatum(""),
							BoolGetDatum(false));
		if (synchronous_commit < SYNCHRONOUS_COMMIT_REMOTE_WRITE)
			(void) set_config_option("synchronous_commit",
									 "on",
									 PGC_USERSET,
									 PGC_S_SESSION,
									 GUC_ACTION_LOCAL,
									 true,
									 0,
									 false);
	}
	must_wait = false;
}

void
idem_standby_init(void)
{
	RegisterXactCallback(make_commit_wait, NULL);
}
