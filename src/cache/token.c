/*
 * token.c
 *	  The tokens that name fills, and what their age says about a put.
 *
 * A token is the time at which its fill began.  So tokens are not repeated after
 * a crash, and those of different connections can be compared.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "cache/token.h"

/* The last result of idem_cache_token_next(). */
static int64 last_token;

/*
 * When this connection last rolled back a write, or prepared one that may yet be
 * rolled back.  A value that was being computed then may hold data that no other
 * transaction will ever see, and no invalidation would remove it.
 */
static int64 last_rollback;

/*
 * Was this token made before the clock was set back?  Its row's times then mean
 * nothing: a value would stay fresh, and a lease would keep other fillers out,
 * until the clock caught up.  The second of slack is for tokens that run a
 * little ahead of a coarse clock.
 */
bool
idem_cache_token_is_future(int64 token)
{
	return token > GetCurrentTimestamp() + USECS_PER_SEC;
}

/* If the clock has been set back, follow it.  Otherwise no put would succeed until it caught up. */
static void
follow_clock_back(void)
{
	if (idem_cache_token_is_future(last_token))
	{
		last_token = GetCurrentTimestamp();
		last_rollback = Min(last_rollback, last_token);
	}
}

/* Read the clock, but never give the same reading twice in a row. */
int64
idem_cache_token_next(void)
{
	TimestampTz now = GetCurrentTimestamp();

	follow_clock_back();
	last_token = Max(now, last_token + 1);
	return last_token;
}

/* May this connection have rolled back a write since the fill began? */
bool
idem_cache_token_predates_rollback(int64 token)
{
	follow_clock_back();

	/* A token from before the clock was set back cannot be compared with a later time. */
	return token <= last_rollback || idem_cache_token_is_future(token);
}

/* Transaction callback.  One that has no id wrote nothing, and spoils no fill. */
static void
note_transaction_rollback(XactEvent event, void *unused)
{
	if ((event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE) &&
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		last_rollback = idem_cache_token_next();
}

/* The same for a savepoint, or a PL/pgSQL block that catches an error. */
static void
note_savepoint_rollback(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
						void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && TransactionIdIsValid(GetCurrentTransactionIdIfAny()))
		last_rollback = idem_cache_token_next();
}

void
idem_cache_token_init(void)
{
	/*
	 * The library can be loaded in a transaction that has already written.  Our
	 * callbacks have then missed any rollback to a savepoint, so assume one.
	 */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		last_rollback = idem_cache_token_next();
	RegisterXactCallback(note_transaction_rollback, NULL);
	RegisterSubXactCallback(note_savepoint_rollback, NULL);
}
