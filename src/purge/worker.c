/*
 * worker.c
 *	  The short-lived process that purges one database.
 *
 * It commits after each batch and waits for nothing: not for a row, a table or
 * a synchronous standby.  Between batches it looks whether someone wants the
 * database to themselves, and then leaves, because DROP DATABASE and its kin
 * give other connections only five seconds to do so.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid_d.h"
#include "catalog/pg_database_d.h"
#include "commands/extension.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "common/settings.h"
#include "common/shared.h"
#include "keys/lock.h"
#include "purge/purge.h"

/* How long the launcher's worker may keep other databases waiting. */
#define TURN (2 * USECS_PER_SEC)

/* One task's progress. */
typedef struct Job
{
	const IdemPurgeTask *task;
	IdemPurgeBatch batch;
} Job;

/* The first failure of this run, or NULL. */
static const char *failure;

BackgroundWorker
idem_describe_worker(const char *type, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "idempotency",
	};

	strlcpy(worker.bgw_name, type, BGW_MAXLEN);
	strlcpy(worker.bgw_type, type, BGW_MAXLEN);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	return worker;
}

/* Return false if no slot is free.  A caller that asks for a handle can wait for the worker. */
bool
idem_worker_start(Oid database, BackgroundWorkerHandle **handle)
{
	BackgroundWorker worker = idem_describe_worker("idempotency purge", "idem_worker_main");

	worker.bgw_main_arg = ObjectIdGetDatum(database);
	worker.bgw_notify_pid = handle ? MyProcPid : 0;
	return RegisterDynamicBackgroundWorker(&worker, handle);
}

/* Is it being dropped, renamed, moved or cloned?  Those hold a lock that a new connection needs. */
bool
idem_database_is_wanted(Oid database)
{
	LOCKTAG lock;

	SET_LOCKTAG_OBJECT(lock, InvalidOid, DatabaseRelationId, database, 0);
	if (LockAcquire(&lock, RowExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	(void) LockRelease(&lock, RowExclusiveLock, false);
	return false;
}

void
idem_reload_settings(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* Record for idem_status() that a purge of this database failed or, given NULL, that it did not. */
void
idem_purge_report(const char *error)
{
	TimestampTz now = GetCurrentTimestamp();
	char message[IDEM_PURGE_ERROR_SIZE] = "";
	IdemPurgeState *state;

	if (error)
		strlcpy(message, error, pg_mbcliplen(error, (int) strlen(error), sizeof(message) - 1) + 1);

	state = idem_purge_state_lock(MyDatabaseId);
	memcpy(state->error, message, sizeof(message));
	if (error == NULL)
		state->purged_at = now;
	idem_purge_state_unlock();
}

/* The database's owner can set defaults for its connections, but not for this one. */
static void
override_settings(void)
{
	static const char *const settings[][2] = {
		{"search_path", "pg_catalog, pg_temp"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"exit_on_error", "off"},
		/* Losing a purge in a crash loses nothing. */
		{"synchronous_commit", "off"},
		/* For what a trigger or a rebuilt index might make us wait for. */
		{"lock_timeout", "1s"},
	};

	for (int i = 0; i < (int) lengthof(settings); i++)
		SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	idem_disable_transaction_timeout();
}

/* Is there anything to do here, and is no other worker doing it? */
static bool
claim_database(void)
{
	LOCKTAG lock;
	bool claimed;

	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, 0, 0, IDEM_LOCK_CLASS_PURGE);
	StartTransactionCommand();
	claimed = OidIsValid(get_extension_oid("idempotency", true)) &&
			  LockAcquire(&lock, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL;
	CommitTransactionCommand();
	return claimed;
}

/* Purge one batch in a transaction of its own, and say whether there may be more. */
static bool
run_batch(Job *job)
{
	Oid user;
	int security;
	int64 deleted;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (idem_database_is_wanted(MyDatabaseId))
		proc_exit(0);
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, psprintf("purging %s", job->task->name));

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_RESTRICTED_OPERATION);
	job->batch.max_rows = idem_purge_batch_size;
	deleted = job->task->purge(&job->batch);
	SetUserIdAndSecContext(user, security);

	PopActiveSnapshot();
	CommitTransactionCommand();
	idem_count(IDEM_PURGED, deleted);

	/* Autovacuum goes by these statistics.  What is left is sent at exit. */
	pgstat_report_stat(false);
	return deleted >= job->batch.max_rows;
}

/* Log an error, unless the last run logged the same, and go on to the other tables. */
static void
recover(void)
{
	IdemPurgeState last = idem_purge_state(MyDatabaseId);
	const char *message;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(TopMemoryContext);
	message = CopyErrorData()->message;
	if (failure == NULL &&
		strncmp(message, last.error, IDEM_PURGE_ERROR_SIZE - MAX_MULTIBYTE_CHAR_LEN) != 0)
		EmitErrorReport();
	failure = failure ? failure : message;
	AbortOutOfAnyTransaction();
	FlushErrorState();
	RESUME_INTERRUPTS();
}

static bool
try_batch(Job *job)
{
	volatile bool more = false;

	PG_TRY();
	{
		more = run_batch(job);
	}
	PG_CATCH();
	{
		recover();
	}
	PG_END_TRY();
	return more;
}

/* Give each table a batch in turn, and say whether all were finished. */
static bool
run_jobs(void)
{
	TimestampTz started = GetCurrentTimestamp();
	List *jobs = NIL;
	ListCell *cell;

	MemoryContextSwitchTo(TopMemoryContext);
	foreach (cell, idem_purge_tasks)
	{
		Job *job = palloc(sizeof(Job));

		*job = (Job){lfirst(cell), {.now = started, .from = DT_NOBEGIN}};
		jobs = lappend(jobs, job);
	}

	do
	{
		foreach (cell, jobs)
		{
			if (!try_batch(lfirst(cell)))
				jobs = foreach_delete_current(jobs, cell);
		}
		idem_reload_settings();
	} while (jobs != NIL && idem_purge_interval > 0 &&
			 (!idem_preloaded || GetCurrentTimestamp() < started + TURN));
	return jobs == NIL;
}

void
idem_worker_main(Datum database)
{
	bool finished;

	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);
	override_settings();
	if (!claim_database())
		return;

	finished = run_jobs();
	idem_purge_report(failure);
	idem_purge_state_lock(MyDatabaseId)->unfinished = !finished;
	idem_purge_state_unlock();
}
