/*
 * launcher.c
 *	  The process that has every database purged, when the library is preloaded.
 *
 * It is attached to no database, so it is never in the way of dropping, renaming
 * or cloning one.  It starts one worker at a time, and so needs two worker slots
 * however many databases there are.  A worker with a long backlog stops after
 * its turn, and its database goes to the back of the queue.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/settings.h"
#include "purge/purge.h"
#include "purge/state.h"

#define RESTART_SECONDS 5

/* OIDs of the databases that are waiting for a worker, in TopMemoryContext. */
static List *queue = NIL;

void
idem_purge_init(void)
{
	BackgroundWorker launcher;

	/* pg_upgrade needs the databases to itself. */
	if (IsBinaryUpgrade)
		return;
	if (!idem_preloaded)
	{
		idem_after_write_hook = idem_purge_on_demand;
		return;
	}

	launcher = idem_describe_worker("idempotency launcher", "idem_launcher_main");
	launcher.bgw_restart_time = RESTART_SECONDS;
	RegisterBackgroundWorker(&launcher);
}

static void
enqueue_database(Oid database)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	queue = list_append_unique_oid(queue, database);
	MemoryContextSwitchTo(caller);
}

/* The databases that may be purged, or all of them.  Call this in a transaction. */
static List *
list_databases(bool all)
{
	Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(catalog, 0, NULL);
	List *databases = NIL;
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		/* A limit below -1 marks one whose DROP was interrupted. */
		if (all ||
			(database->datallowconn && !database->datistemplate && database->datconnlimit >= -1))
			databases = lappend_oid(databases, database->oid);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	return databases;
}

static void
enqueue_all_databases(void)
{
	ListCell *cell;

	StartTransactionCommand();
	idem_counters_keep_only(list_databases(true));
	foreach (cell, list_databases(false))
		enqueue_database(lfirst_oid(cell));
	CommitTransactionCommand();
}

/* A worker would wait for a database that is being dropped, and fail on one that is gone. */
static bool
worker_can_enter(Oid database)
{
	bool available;

	StartTransactionCommand();
	available =
		!idem_database_is_wanted(database) && list_member_oid(list_databases(false), database);
	CommitTransactionCommand();
	return available;
}

static void
give_database_a_turn(Oid database)
{
	BackgroundWorkerHandle *handle;
	IdemPurgeState state;

	if (!worker_can_enter(database) || !idem_worker_start(database, &handle))
		return;
	if (WaitForBackgroundWorkerShutdown(handle) == BGWH_POSTMASTER_DIED)
		proc_exit(1);
	pfree(handle);

	/* Clear the mark, or a worker that leaves without a word would be started again at once. */
	state = idem_purge_state_read(database);
	if (state.unfinished)
	{
		state.unfinished = false;
		if (idem_purge_state_write(database, &state))
			enqueue_database(database);
	}
}

static void
sleep_until(TimestampTz moment)
{
	long milliseconds = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), moment);

	pgstat_report_activity(STATE_IDLE, NULL);
	(void) WaitLatch(MyLatch,
					 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 milliseconds,
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
}

void
idem_launcher_main(Datum unused)
{
	TimestampTz last_round = 0;

	/*
	 * On SIGTERM, exit with an error.  The postmaster restarts a worker only
	 * after such an exit, so otherwise pg_terminate_backend() would stop all
	 * purging for good.
	 */
	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		IdemDuration interval;

		idem_reload_settings();
		interval = idem_seconds(idem_purge_interval);
		if (interval > 0 && (last_round == 0 || now >= last_round + interval || now < last_round))
		{
			last_round = now;
			enqueue_all_databases();
		}

		if (interval == 0)
			sleep_until(now + USECS_PER_HOUR);
		else if (queue == NIL)
			sleep_until(Min(last_round + interval, now + USECS_PER_HOUR));
		else
		{
			Oid database = linitial_oid(queue);

			queue = list_delete_first(queue);
			pgstat_report_activity(STATE_RUNNING, "waiting for a purge worker");
			give_database_a_turn(database);
		}
	}
}
