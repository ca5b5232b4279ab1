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
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/lock.h"
#include "base/settings.h"
#include "call/outcome.h"
#include "purge/purge.h"
#include "purge/state.h"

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

/*
 * Start a worker for a database.  A caller that asks for a handle can wait for it.
 *
 * If no slot is free, return false and tell the operator: in idem_status(), and
 * in the log, once until a purge of that database succeeds.  It is no business
 * of the client in whose call this may be running.
 */
bool
idem_worker_start(Oid database, BackgroundWorkerHandle **handle)
{
	BackgroundWorker worker = idem_describe_worker("idempotency purge", "idem_worker_main");
	IdemPurgeState state;

	worker.bgw_main_arg = ObjectIdGetDatum(database);
	worker.bgw_notify_pid = handle ? MyProcPid : 0;
	if (RegisterDynamicBackgroundWorker(&worker, handle))
		return true;

	state = idem_purge_state_read(database);
	if (strcmp(state.error, IDEM_NO_SLOT) != 0)
	{
		ereport(LOG_SERVER_ONLY,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("idempotency cannot purge database %u: " IDEM_NO_SLOT, database),
				errhint("Raise max_worker_processes."),
				errhidestmt(true));
		idem_purge_state_set_result(&state, IDEM_NO_SLOT);
		(void) idem_purge_state_write(database, &state);
	}
	return false;
}

/*
 * Is the database being dropped, renamed, moved or cloned?  Those commands lock
 * it against new connections, and then fail unless the existing ones leave.  So
 * we try the lock that a new connection takes.
 */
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

/* The database's owner can set defaults for its connections, but these outrank them. */
static void
override_worker_settings(void)
{
	static const char *const settings[][2] = {
		{"search_path", "pg_catalog, pg_temp"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"exit_on_error", "off"},
		/* Losing a purge in a crash loses nothing. */
		{"synchronous_commit", "off"},
		/* For a locked catalog, which stops even connecting, and for what a trigger does. */
		{"lock_timeout", "1s"},
	};

	for (int i = 0; i < (int) lengthof(settings); i++)
		SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	idem_disable_transaction_timeout();
}

/*
 * The server releases a session's locks at exit, but not if aborting its
 * transaction fails.  That happens when Citus is interrupted while it connects
 * to a shard, and the lock that is left would turn away every later worker.
 */
static void
release_worker_lock(int code, Datum unused)
{
	LockReleaseSession(USER_LOCKMETHOD);
}

/* Connect, and say whether the extension is there and no other worker is purging it. */
static bool
enter_database(Oid database)
{
	LOCKTAG lock;
	bool claimed;

	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	before_shmem_exit(release_worker_lock, 0);

	lock = idem_lock_tag(IDEM_PURGE_LOCK_CLASS, 0);
	StartTransactionCommand();
	claimed = OidIsValid(get_extension_oid("idempotency", true)) &&
			  LockAcquire(&lock, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL;
	CommitTransactionCommand();
	return claimed;
}

/* Purge one batch in a transaction of its own, and say whether there may be more. */
static bool
run_purge_batch(Job *job)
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

/* Note the error that is being handled, and log it unless the last run logged the same. */
static void
note_purge_failure(Oid database)
{
	IdemPurgeState last = idem_purge_state_read(database);

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(TopMemoryContext);
	if (failure == NULL)
	{
		failure = CopyErrorData()->message;
		if (strncmp(failure, last.error, IDEM_PURGE_ERROR_SIZE - MAX_MULTIBYTE_CHAR_LEN) != 0)
			EmitErrorReport();
	}
	AbortOutOfAnyTransaction();
	FlushErrorState();
	RESUME_INTERRUPTS();
}

/* A table whose purge fails is given up until the next run, and the others go on. */
static bool
try_purge_batch(Job *job)
{
	volatile bool more = false;

	PG_TRY();
	{
		more = run_purge_batch(job);
	}
	PG_CATCH();
	{
		note_purge_failure(MyDatabaseId);
	}
	PG_END_TRY();
	return more;
}

/* Give each table a batch in turn, and say whether all were finished. */
static bool
run_purge_jobs(void)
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
			if (!try_purge_batch(lfirst(cell)))
				jobs = foreach_delete_current(jobs, cell);
		}
		idem_reload_settings();
	} while (jobs != NIL && idem_purge_interval > 0 &&
			 (!idem_preloaded || GetCurrentTimestamp() < started + TURN));
	return jobs == NIL;
}

void
idem_worker_main(Datum argument)
{
	Oid database = DatumGetObjectId(argument);
	volatile bool finished = true;
	IdemPurgeState state;

	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();

	/* Before connecting, or a locked catalog would hold this worker and the launcher for ever. */
	override_worker_settings();

	PG_TRY();
	{
		if (!enter_database(database))
			proc_exit(0);
		finished = run_purge_jobs();
	}
	PG_CATCH();
	{
		note_purge_failure(database);
	}
	PG_END_TRY();

	state = idem_purge_state_read(database);
	idem_purge_state_set_result(&state, failure);
	state.unfinished = !finished;
	(void) idem_purge_state_write(database, &state);
}
