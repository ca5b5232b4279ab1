/*
 * entries.c
 *	  The table of cached values and fills.
 *
 * A key usually has one value, and beside it a fill while that is recomputed.
 * Nothing enforces this: rows are only inserted and deleted, and a row that
 * another transaction is using is left for later.  So nobody waits, and a
 * filler that hangs with its transaction open cannot keep a key past its lease.
 * Two puts that overlap can leave two values, and either may be served, since
 * each is checked against the invalidations for itself.  A row from before the
 * clock was set back is ignored, and is replaced like an older one.
 */
#include "postgres.h"

#include "storage/procarray.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "cache/entries.h"
#include "cache/invalidation.h"
#include "cache/token.h"

enum
{
	SUBJECT,
	TOKEN,
	FRESH_UNTIL,
	EXPIRES_AT,
	OLDEST_UNSEEN,
	SCOPE,
	KEY,
	UNSEEN,
	SUBJECTS,
	ETAG,
	VALUE,
	VALUE_BINARY,
	COLUMN_COUNT
};

enum
{
	BY_SUBJECT,
	BY_EXPIRY,
	BY_OLDEST_UNSEEN
};

static const IdemColumn columns[COLUMN_COUNT] = {
	[SUBJECT] = {"subject", INT8OID},
	[TOKEN] = {"token", INT8OID},
	[FRESH_UNTIL] = {"fresh_until", TIMESTAMPTZOID},
	[EXPIRES_AT] = {"expires_at", TIMESTAMPTZOID},
	[OLDEST_UNSEEN] = {"oldest_unseen", INT8OID},
	[SCOPE] = {"scope", TEXTOID},
	[KEY] = {"key", TEXTOID},
	[UNSEEN] = {"unseen", INT8ARRAYOID},
	[SUBJECTS] = {"subjects", INT8ARRAYOID},
	[ETAG] = {"etag", TEXTOID},
	[VALUE] = {"value", TEXTOID},
	[VALUE_BINARY] = {"value_binary", BYTEAOID},
};

static IdemTableDef entries = {
	.name = "cache_entries",
	.ncolumns = COLUMN_COUNT,
	.columns = columns,
	.nindexes = 3,
	.indexes[BY_SUBJECT] = {1, {SUBJECT}},
	.indexes[BY_EXPIRY] = {1, {EXPIRES_AT}},
	.indexes[BY_OLDEST_UNSEEN] = {1, {OLDEST_UNSEEN}},
};

void
idem_entries_open(IdemTable *table, LOCKMODE lockmode)
{
	idem_table_open(table, &entries, lockmode);
}

/* The index is on the key's hash, which is far quicker to compare than two strings. */
static void
begin_entry_scan(IdemScan *scan, IdemTable *table, IdemCacheKey id, IdemScanRows rows)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(id.subject));
	idem_scan_begin(scan, table, BY_SUBJECT, &key, 1, rows);
}

static bool
text_column_equals(IdemScan *scan, int column, const char *wanted)
{
	Datum value = idem_scan_field(scan, column).value;
	text *stored = DatumGetTextPP(value);
	Size length = strlen(wanted);
	bool same =
		VARSIZE_ANY_EXHDR(stored) == length && memcmp(VARDATA_ANY(stored), wanted, length) == 0;

	if (PointerGetDatum(stored) != value)
		pfree(stored);
	return same;
}

/*
 * Move to the key's next row, past those of any other key that has the same hash.
 *
 * The scan runs backward.  An old snapshot, such as a dump's, keeps every value
 * and fill that the key has had since.  A btree orders equal keys by their place
 * in the table, and while vacuum can free nothing, new rows go mostly toward
 * its end.  So a backward scan usually meets the live row among the first.
 */
static bool
next_entry_of_key(IdemScan *scan, IdemCacheKey id)
{
	while (idem_scan_previous(scan))
		if (text_column_equals(scan, SCOPE, id.scope) && text_column_equals(scan, KEY, id.key))
			return true;
	return false;
}

static int64
entry_token(IdemScan *scan)
{
	return DatumGetInt64(idem_scan_field(scan, TOKEN).value);
}

static bool
entry_is_fill(IdemScan *scan)
{
	return idem_scan_field(scan, FRESH_UNTIL).isnull;
}

static IdemEntry
read_entry(IdemScan *scan)
{
	IdemField fields[COLUMN_COUNT];

	idem_scan_copy(scan, fields);
	return (IdemEntry){
		.token = DatumGetInt64(fields[TOKEN].value),
		.fresh_until = idem_field_time(fields[FRESH_UNTIL]),
		.expires_at = idem_field_time(fields[EXPIRES_AT]),
		.unseen = idem_field_ids(fields[UNSEEN]),
		.subjects = idem_field_ids(fields[SUBJECTS]),
		.etag = idem_field_pointer(fields[ETAG]),
		.value = {idem_field_pointer(fields[VALUE]), idem_field_pointer(fields[VALUE_BINARY])},
		.version = scan->slot->tts_tid,
	};
}

static void
insert_entry(IdemTable *table, IdemCacheKey id, const IdemEntry *entry)
{
	IdemField fields[COLUMN_COUNT] = {
		[SUBJECT] = idem_field(INT8OID, Int64GetDatum(id.subject)),
		[TOKEN] = idem_field(INT8OID, Int64GetDatum(entry->token)),
		[FRESH_UNTIL] = idem_time_field(entry->fresh_until),
		[EXPIRES_AT] = idem_time_field(entry->expires_at),
		[OLDEST_UNSEEN] = idem_field(INT8OID, Int64GetDatum(entry->unseen.values[0])),
		[SCOPE] = idem_text_field(id.scope),
		[KEY] = idem_text_field(id.key),
		[UNSEEN] = idem_ids_field(entry->unseen),
		[SUBJECTS] = idem_ids_field(entry->subjects),
		[ETAG] = idem_pointer_field(TEXTOID, entry->etag),
		[VALUE] = idem_pointer_field(TEXTOID, entry->value.text),
		[VALUE_BINARY] = idem_pointer_field(BYTEAOID, entry->value.binary),
	};

	idem_table_insert(table, fields);
}

/*
 * Find a value that may be served.  The reader's subjects count beside the
 * value's own, since the filler may have run an older program with fewer tags.
 */
bool
idem_entries_find_value(IdemTable *table, IdemCacheKey id, IdemIds subjects, TimestampTz now,
						bool stale_will_do, IdemEntry *entry)
{
	IdemScan scan;
	bool found = false;

	begin_entry_scan(&scan, table, id, IDEM_SCAN_LATEST);
	while (!found && next_entry_of_key(&scan, id))
	{
		if (entry_is_fill(&scan) || idem_cache_token_is_future(entry_token(&scan)))
			continue;
		*entry = read_entry(&scan);
		found = now < (stale_will_do ? entry->expires_at : entry->fresh_until) &&
				!idem_is_invalidated(idem_ids_union(entry->subjects, subjects), entry->unseen);
	}
	idem_scan_end(&scan);
	return found;
}

bool
idem_entries_find_fill(IdemTable *table, IdemCacheKey id, int64 token, IdemEntry *entry)
{
	IdemScan scan;
	bool found = false;

	begin_entry_scan(&scan, table, id, IDEM_SCAN_LATEST);
	while (!found && next_entry_of_key(&scan, id))
		found = entry_is_fill(&scan) && entry_token(&scan) == token;
	if (found)
		*entry = read_entry(&scan);
	idem_scan_end(&scan);
	return found;
}

/*
 * Is there a lease that has not run out?  A dirty snapshot sees a fill whose get
 * has not committed, and one whose put has not.  An MVCC snapshot would miss the
 * first, and every caller would fill until that transaction ended.
 */
bool
idem_entries_being_filled(IdemTable *table, IdemCacheKey id, TimestampTz now)
{
	SnapshotData dirty;
	IdemScan scan;
	bool found = false;

	InitDirtySnapshot(dirty);
	begin_entry_scan(&scan, table, id, IDEM_SCAN_ALL_VERSIONS);
	while (!found && next_entry_of_key(&scan, id))
		found = entry_is_fill(&scan) && idem_field_time(idem_scan_field(&scan, EXPIRES_AT)) > now &&
				!idem_cache_token_is_future(entry_token(&scan)) && idem_scan_visible(&scan, &dirty);
	idem_scan_end(&scan);
	return found;
}

/*
 * Insert a fill or a value in place of the older ones of its kind.  Return false
 * for a value that comes too late, because a fill that began after its own has
 * already stored one.
 */
bool
idem_entries_add(IdemTable *table, IdemCacheKey id, const IdemEntry *entry)
{
	bool fill = entry->fresh_until == IDEM_NEVER;
	bool too_late = false;
	IdemScan scan;

	begin_entry_scan(&scan, table, id, IDEM_SCAN_LATEST);
	while (next_entry_of_key(&scan, id))
	{
		if (entry_is_fill(&scan) != fill)
			continue;
		if (entry_token(&scan) < entry->token || idem_cache_token_is_future(entry_token(&scan)))
			(void) idem_table_delete(table, &scan.slot->tts_tid, false);
		else if (!fill)
			too_late = true;
	}
	idem_scan_end(&scan);
	if (!too_late)
		insert_entry(table, id, entry);
	return !too_late;
}

/* Delete the scan's current version, if it is live and no other transaction is writing it. */
static bool
delete_entry_if_free(IdemScan *scan)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	return idem_scan_visible(scan, &dirty) && !TransactionIdIsValid(dirty.xmin) &&
		   idem_table_delete(scan->table, &scan->slot->tts_tid, false);
}

/*
 * Delete the rows of a scope or, if it is NULL, of all, and return how many.
 *
 * A row that another transaction is writing cannot be deleted, so its key is
 * invalidated, and the value is never served.  A deleted version gets the same
 * treatment: it may be a fill whose put committed during this scan, and left
 * its value in a part of the index that we had already read.
 */
int64
idem_entries_forget(const char *scope)
{
	IdemTable table;
	IdemScan scan;
	int64 deleted = 0;

	idem_entries_open(&table, RowExclusiveLock);
	idem_scan_begin(&scan, &table, BY_SUBJECT, NULL, 0, IDEM_SCAN_ALL_VERSIONS);
	while (idem_scan_next(&scan))
	{
		if (scope != NULL && !text_column_equals(&scan, SCOPE, scope))
			continue;
		if (delete_entry_if_free(&scan))
			deleted++;
		else
			idem_invalidate(DatumGetInt64(idem_scan_field(&scan, SUBJECT).value));
	}
	idem_scan_end(&scan);
	idem_table_close(&table);
	return deleted;
}

/*
 * Find the id before which every transaction is seen by every value, fill and
 * snapshot.  Older invalidations can spoil nothing, and may be purged.  Return
 * 0, which purges none, if the table of entries is locked.
 *
 * Ask about the server's snapshots first, and read the table second.  A get
 * inserts its fill before it gives up its snapshot, so one of the two steps
 * counts it; in the other order it could slip between them.  The scan reads all
 * versions, so it misses neither an uncommitted fill, nor one that turns into a
 * value under the scan, nor a deleted value that a get is still checking.
 */
static int64
invalidation_horizon(void)
{
	IdemTable table;
	IdemScan scan;
	int64 horizon;

	if (!idem_table_try_open(&table, &entries, AccessShareLock))
		return 0;
	horizon = idem_widen_xid(GetOldestNonRemovableTransactionId(table.relation));

	idem_scan_begin(&scan, &table, BY_OLDEST_UNSEEN, NULL, 0, IDEM_SCAN_ALL_VERSIONS);
	if (idem_scan_next(&scan))
		horizon = Min(horizon, DatumGetInt64(idem_scan_field(&scan, OLDEST_UNSEEN).value));
	idem_scan_end(&scan);
	idem_table_close(&table);
	return horizon;
}

static int64
purge_entries(IdemPurgeBatch *batch)
{
	return idem_expiry_purge(&entries, BY_EXPIRY, batch);
}

static int64
purge_invalidations(IdemPurgeBatch *batch)
{
	return idem_invalidations_purge(invalidation_horizon(), batch);
}

void
idem_entries_init(void)
{
	static const IdemPurgeTask tasks[] = {
		{"cache_entries", purge_entries},
		{"cache_invalidations", purge_invalidations},
	};

	for (int i = 0; i < (int) lengthof(tasks); i++)
		idem_purge_register(&tasks[i]);
}
