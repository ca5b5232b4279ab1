/*
 * cache.c
 *	  Getting and putting cached values.
 *
 * The promise: once an invalidation has committed, no get returns a value that
 * was read without seeing it.  It rests on three things.
 *
 * - A fill notes the transactions that its caller cannot see, and the value
 *   inherits them.  Whatever the caller reads afterwards sees at least the rest.
 * - Every get checks the value against the invalidations (invalidation.c), as
 *   they stand at that moment, whatever the caller's isolation level.
 * - An invalidation is kept until nobody can miss it (entries.c).
 *
 * Leases only save work.  The promise would hold if every caller filled.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "cache/cache.h"
#include "cache/etag.h"
#include "cache/invalidation.h"
#include "common/settings.h"
#include "keys/lock.h"

/* When this backend last had writes that it may have read, and that may never commit. */
static int64 undone_at;

/* The last result of next_moment(). */
static int64 last_moment;

/* If the clock has been set back, follow it.  Otherwise no put would succeed until it caught up. */
static void
follow_clock_back(void)
{
	if (idem_is_from_future(last_moment))
	{
		last_moment = GetCurrentTimestamp();
		undone_at = Min(undone_at, last_moment);
	}
}

/* The clock, but never the same twice.  Tokens are these, so a crash does not repeat them. */
static int64
next_moment(void)
{
	TimestampTz now = GetCurrentTimestamp();

	follow_clock_back();
	last_moment = Max(now, last_moment + 1);
	return last_moment;
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	if ((event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE) &&
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		undone_at = next_moment();
}

static void
at_savepoint_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent, void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && TransactionIdIsValid(GetCurrentTransactionIdIfAny()))
		undone_at = next_moment();
}

void
idem_cache_init(void)
{
	/* Loaded in mid-transaction, we cannot know whether a savepoint was rolled back. */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		undone_at = next_moment();
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_savepoint_end, NULL);
	idem_entries_init();
}

/* While a row lives it holds back the purge of invalidations, so its life is limited. */
static TimestampTz
limited(TimestampTz now, IdemDuration life)
{
	return now + Min(life, idem_seconds(idem_cache_max_ttl));
}

/* Answer hit if there is a fresh value, stale if there is one and that will do, or else busy. */
static IdemCacheAnswer
read_value(IdemTable *table, const IdemCacheRequest *request, bool stale_will_do)
{
	IdemCacheAnswer answer = {.outcome = IDEM_BUSY};
	TimestampTz now = GetCurrentTimestamp();
	IdemEntry entry;

	if (idem_entries_find_value(table, request->id, request->subjects, now, stale_will_do, &entry))
	{
		answer.outcome = now < entry.fresh_until ? IDEM_HIT : IDEM_STALE;
		answer.value = idem_payload_detoast(entry.value);
		answer.etag = entry.etag ? pg_detoast_datum_packed(entry.etag) : NULL;
	}
	return answer;
}

static IdemCacheAnswer
start_fill(IdemTable *table, const IdemCacheRequest *request)
{
	IdemEntry fill = {
		.token = next_moment(),
		.fresh_until = IDEM_NEVER,
		.expires_at = limited(GetCurrentTimestamp(), request->lease),
		.unseen = idem_unseen_add((IdemIds){0}),
		.subjects = request->subjects,
	};

	(void) idem_entries_add(table, request->id, &fill);
	return (IdemCacheAnswer){.outcome = IDEM_FILL, .token = fill.token};
}

/*
 * There was no fresh value.  A lock makes one step of looking for a lease and
 * taking one, and whoever finds it taken knows that another is about to fill.
 */
static IdemCacheAnswer
miss(IdemTable *table, const IdemCacheRequest *request)
{
	uint64 subject = request->id.subject;
	IdemCacheAnswer answer;
	LOCKTAG lock;
	bool locked;
	bool taken;

	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, subject >> 32, (uint32) subject,
						 IDEM_LOCK_CLASS_CACHE);
	locked = !XactReadOnly && idem_lock_try(&lock);
	taken = (!XactReadOnly && !locked) ||
			idem_entries_being_filled(table, request->id, GetCurrentTimestamp());

	/* Read again, as the lease may have just ended in a put. */
	answer = read_value(table, request, taken);
	if (answer.outcome == IDEM_BUSY && XactReadOnly)
		answer.outcome = IDEM_BYPASS;
	else if (answer.outcome == IDEM_BUSY && !taken)
		answer = start_fill(table, request);

	if (locked)
		idem_lock_release(&lock, CurTransactionResourceOwner);
	return answer;
}

static IdemCacheAnswer
try_once(const IdemCacheRequest *request)
{
	IdemCacheAnswer answer;
	IdemTable table;

	idem_entries_open(&table, AccessShareLock);
	answer = read_value(&table, request, false);
	if (answer.outcome != IDEM_HIT)
		answer = miss(&table, request);
	idem_table_close(&table);

	if (answer.outcome == IDEM_FILL)
		idem_after_write();
	return answer;
}

/* The answer lives in a child of the caller's memory context. */
static IdemCacheAnswer
keep_trying(const IdemCacheRequest *request)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "idempotency wait", ALLOCSET_DEFAULT_SIZES));
	IdemPoll poll = {.deadline = GetCurrentTimestamp() + request->wait};
	IdemCacheAnswer answer = {.outcome = IDEM_BUSY};

	while (answer.outcome == IDEM_BUSY && idem_poll_pause(&poll))
	{
		MemoryContextReset(CurrentMemoryContext);
		answer = try_once(request);
	}
	MemoryContextSwitchTo(caller);
	return answer;
}

IdemCacheAnswer
idem_cache_look_up(const IdemCacheRequest *request)
{
	IdemCacheAnswer answer;

	/* A standby has no unlogged tables. */
	if (RecoveryInProgress())
		return (IdemCacheAnswer){.outcome = IDEM_BYPASS};

	answer = try_once(request);
	return answer.outcome == IDEM_BUSY && request->wait > 0 ? keep_trying(request) : answer;
}

/* Delete a fill, unless it has been taken over or purged, or that is happening now. */
static bool
end_fill(IdemTable *table, IdemCacheKey id, int64 token, IdemEntry *fill)
{
	return idem_entries_find_fill(table, id, token, fill) &&
		   idem_table_delete(table, &fill->version, false);
}

/* A value read since writes were undone may hold data that never existed for anyone else. */
static bool
is_worth_storing(const IdemEntry *entry)
{
	follow_clock_back();
	return entry->token > undone_at && !idem_is_from_future(entry->token) &&
		   !idem_is_invalidated(entry->subjects, entry->unseen);
}

/* End a fill with its value, and say whether that was stored. */
bool
idem_cache_store(IdemCacheKey id, int64 token, IdemPayload value, IdemDuration ttl,
				 IdemDuration stale)
{
	TimestampTz now = GetCurrentTimestamp();
	IdemTable table;
	IdemEntry entry;
	bool stored = false;

	idem_entries_open(&table, RowExclusiveLock);
	if (end_fill(&table, id, token, &entry))
	{
		/* The value may have been read by this transaction, and its snapshot be the older. */
		entry.unseen = idem_unseen_add(entry.unseen);
		stored = is_worth_storing(&entry);
	}
	if (stored)
	{
		entry.fresh_until = limited(now, ttl);
		entry.expires_at = limited(now, ttl + stale);
		entry.value = value;
		entry.etag = idem_field_pointer(idem_text_field(idem_etag_of(value, false)));
		stored = idem_entries_add(&table, id, &entry);
	}
	idem_table_close(&table);
	idem_after_write();
	return stored;
}

bool
idem_cache_give_up(IdemCacheKey id, int64 token)
{
	IdemTable table;
	IdemEntry fill;
	bool ended;

	idem_entries_open(&table, RowExclusiveLock);
	ended = end_fill(&table, id, token, &fill);
	idem_table_close(&table);
	return ended;
}
