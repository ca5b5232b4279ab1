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
 * - The purge keeps an invalidation until every value, fill and snapshot has
 *   seen its transaction (entries.c).
 *
 * Leases only save work.  The promise would hold if every caller filled.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/lock.h"
#include "base/settings.h"
#include "cache/cache.h"
#include "cache/invalidation.h"
#include "cache/token.h"
#include "http/etag.h"

#define FILL_LOCK_CLASS IDEM_LOCK_CLASS(12)
#include "base/settings.h"

void
idem_cache_init(void)
{
	idem_cache_token_init();
	idem_entries_init();
}

/* A row holds back the purge of invalidations, so none may outlive idempotency.cache_max_ttl. */
static TimestampTz
capped_end_of_life(TimestampTz now, IdemDuration life)
{
	return now + Min(life, idem_seconds(idem_cache_max_ttl));
}

/* Answer hit if there is a fresh value, stale if there is one and that will do, or else busy. */
static IdemCacheAnswer
answer_from_value(IdemTable *table, const IdemCacheRequest *request, bool stale_will_do)
{
	IdemCacheAnswer answer = {.outcome = IDEM_BUSY};
	TimestampTz now = GetCurrentTimestamp();
	IdemEntry entry;

	if (idem_entries_find_value(table, request->id, request->subjects, now, stale_will_do, &entry))
	{
		/*
		 * Fetch what is stored out of line now, while our lock on the table keeps
		 * a rewrite from moving it, and the statement's snapshot keeps vacuum from
		 * removing it.
		 */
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
		.token = idem_cache_token_next(),
		.fresh_until = IDEM_NEVER,
		.expires_at = capped_end_of_life(GetCurrentTimestamp(), request->lease),
		.unseen = idem_unseen_add((IdemIds){0}),
		.subjects = request->subjects,
	};

	(void) idem_entries_add(table, request->id, &fill);
	return (IdemCacheAnswer){.outcome = IDEM_FILL, .token = fill.token};
}

/*
 * There was no fresh value, so start a fill unless another caller has one.
 *
 * Two callers could each find no lease, and each insert one.  An advisory lock
 * on the key's hash makes one step of the look and the insert.  Nobody waits
 * for that lock: its holder is about to fill, which is as good as a lease.  It
 * is released straight after the insert, since others see even an uncommitted
 * lease, and a transaction that missed many keys would fill the lock table.
 */
static IdemCacheAnswer
answer_cache_miss(IdemTable *table, const IdemCacheRequest *request)
{
	IdemCacheAnswer answer;
	LOCKTAG lock = idem_lock_tag(FILL_LOCK_CLASS, request->id.subject);
	bool locked;
	bool taken;

	locked = !XactReadOnly && idem_lock_try(&lock);
	taken = (!XactReadOnly && !locked) ||
			idem_entries_being_filled(table, request->id, GetCurrentTimestamp());

	/* Read again: if we found no lease, its put may have committed since the first read. */
	answer = answer_from_value(table, request, taken);
	if (answer.outcome == IDEM_BUSY && XactReadOnly)
		answer.outcome = IDEM_BYPASS;
	else if (answer.outcome == IDEM_BUSY && !taken)
		answer = start_fill(table, request);

	if (locked)
		idem_lock_release(&lock, CurTransactionResourceOwner);
	return answer;
}

static IdemCacheAnswer
look_up_once(const IdemCacheRequest *request)
{
	IdemCacheAnswer answer;
	IdemTable table;

	idem_entries_open(&table, AccessShareLock);
	answer = answer_from_value(&table, request, false);
	if (answer.outcome != IDEM_HIT)
		answer = answer_cache_miss(&table, request);
	idem_table_close(&table);

	if (answer.outcome == IDEM_FILL)
		idem_after_write();
	return answer;
}

/* Poll while the key is busy.  The answer lives in a child of the caller's memory context. */
static IdemCacheAnswer
wait_for_value(const IdemCacheRequest *request)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext,
																	   "idempotency wait",
																	   ALLOCSET_DEFAULT_SIZES));
	IdemPoll poll = {.deadline = GetCurrentTimestamp() + request->wait};
	IdemCacheAnswer answer = {.outcome = IDEM_BUSY};

	while (answer.outcome == IDEM_BUSY && idem_poll_pause(&poll))
	{
		MemoryContextReset(CurrentMemoryContext);
		answer = look_up_once(request);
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

	answer = look_up_once(request);
	return answer.outcome == IDEM_BUSY && request->wait > 0 ? wait_for_value(request) : answer;
}

/* Delete a fill, unless it has been taken over or purged, or that is happening now. */
static bool
end_fill(IdemTable *table, IdemCacheKey id, int64 token, IdemEntry *fill)
{
	return idem_entries_find_fill(table, id, token, fill) &&
		   idem_table_delete(table, &fill->version, false);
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
		/*
		 * The get may have run in another transaction, and this one have read the
		 * value under an older snapshot.  So count what either could not see.
		 */
		entry.unseen = idem_unseen_add(entry.unseen);
		stored = !idem_cache_token_predates_rollback(token) &&
				 !idem_is_invalidated(entry.subjects, entry.unseen);
	}
	if (stored)
	{
		entry.fresh_until = capped_end_of_life(now, ttl);
		entry.expires_at = capped_end_of_life(now, ttl + stale);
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
