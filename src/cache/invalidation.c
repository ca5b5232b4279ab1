/*
 * invalidation.c
 *	  The record of which transaction invalidated which key or tag.
 *
 * Invalidating touches no entry.  It adds a row that names the subject and the
 * top-level transaction, and so commits or rolls back with the write that it
 * announces.  No other transaction can add the same row, so none waits.  An
 * entry is good for as long as its filler's snapshot sees every committed
 * record of its subjects, whichever of the two was written first.
 *
 * A subject is a hash of a key or tag.  A collision only costs a recomputation.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/fmgroids.h"

#include "cache/invalidation.h"

enum
{
	SUBJECT,
	XID,
	CREATED_AT,
	COLUMN_COUNT
};

enum
{
	BY_SUBJECT,
	BY_XID
};

static const IdemColumn columns[COLUMN_COUNT] = {
	[SUBJECT] = {"subject", INT8OID},
	[XID] = {"xid", INT8OID},
	[CREATED_AT] = {"created_at", TIMESTAMPTZOID},
};

static IdemTableDef invalidations = {
	.name = "cache_invalidations",
	.ncolumns = COLUMN_COUNT,
	.columns = columns,
	.nindexes = 2,
	.indexes[BY_SUBJECT] = {2, {SUBJECT, XID}},
	.indexes[BY_XID] = {1, {XID}},
};

static uint64
hash_subject_part(const char *string, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) string, (int) strlen(string), seed);
}

int64
idem_subject_of_key(const char *scope, const char *key)
{
	return (int64) hash_subject_part(key, hash_subject_part(scope, 1));
}

int64
idem_subject_of_tag(const char *tag)
{
	return (int64) hash_subject_part(tag, 0);
}

static int64
record_xid(IdemScan *scan)
{
	return DatumGetInt64(idem_scan_field(scan, XID).value);
}

/* Record that this transaction invalidates a subject: once, however often a trigger fires. */
void
idem_invalidate(int64 subject)
{
	IdemField record[COLUMN_COUNT] = {
		[SUBJECT] = idem_field(INT8OID, Int64GetDatum(subject)),
		[XID] = idem_field(INT8OID, UInt64GetDatum(GetTopFullTransactionId().value)),
		[CREATED_AT] = idem_time_field(GetCurrentTimestamp()),
	};
	ScanKeyData keys[2];
	IdemTable table;
	IdemScan scan;
	bool recorded;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT8EQ, record[SUBJECT].value);
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT8EQ, record[XID].value);
	idem_table_open(&table, &invalidations, RowExclusiveLock);
	idem_scan_begin(&scan, &table, BY_SUBJECT, keys, lengthof(keys), IDEM_SCAN_LATEST);
	recorded = idem_scan_next(&scan);
	idem_scan_end(&scan);

	if (!recorded)
		idem_table_insert(&table, record);
	idem_table_close(&table);
	if (!recorded)
		idem_after_write();
}

static void
init_record_keys(ScanKey keys, int64 subject, int64 xid)
{
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(subject));
	ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(xid));
}

static void
rescan_records_from(IdemScan *scan, int64 subject, int64 xid)
{
	ScanKeyData keys[2];

	init_record_keys(keys, subject, xid);
	index_rescan(scan->index_scan, keys, lengthof(keys), NULL, 0);
}

/*
 * Has a transaction that was not seen invalidated the subject?  The scan starts
 * at the oldest such id.
 *
 * After a record that was seen it starts again at the next unseen id.  So seen
 * records are jumped over, even the many that follow a transaction which stays
 * open for hours.
 */
static bool
has_unseen_record(IdemScan *scan, int64 subject, IdemIds unseen)
{
	int at = 0;

	while (idem_scan_next(scan))
	{
		int64 xid = record_xid(scan);

		if (xid >= unseen.values[unseen.count - 1])
			return true;
		while (unseen.values[at] < xid)
			at++;
		if (unseen.values[at] == xid)
			return true;
		rescan_records_from(scan, subject, unseen.values[at]);
	}
	return false;
}

/*
 * Has a committed transaction that is among the unseen invalidated any subject?
 *
 * This scan's snapshot is newer than the one that found the entry, and the entry
 * may have been deleted in between.  The purge still keeps its records, because
 * our statement's snapshot keeps the entry's row from vacuum.
 */
bool
idem_is_invalidated(IdemIds subjects, IdemIds unseen)
{
	ScanKeyData keys[2];
	IdemTable table;
	IdemScan scan;
	bool found = false;

	init_record_keys(keys, subjects.values[0], unseen.values[0]);
	idem_table_open(&table, &invalidations, AccessShareLock);
	idem_scan_begin(&scan, &table, BY_SUBJECT, keys, lengthof(keys), IDEM_SCAN_LATEST);
	for (int i = 0; i < subjects.count && !found; i++)
	{
		if (i > 0)
			rescan_records_from(&scan, subjects.values[i], unseen.values[0]);
		found = has_unseen_record(&scan, subjects.values[i], unseen);
	}
	idem_scan_end(&scan);
	idem_table_close(&table);
	return found;
}

/* Delete the records before the horizon, from *from on, and leave that at the last id reached. */
static int64
delete_seen_records(IdemTable *table, int64 *from, int64 horizon, int64 max_rows)
{
	ScanKeyData keys[2];
	IdemScan scan;
	int64 deleted = 0;

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(*from));
	ScanKeyInit(&keys[1], 1, BTLessStrategyNumber, F_INT8LT, Int64GetDatum(horizon));
	idem_scan_begin(&scan, table, BY_XID, keys, lengthof(keys), IDEM_SCAN_LATEST);
	while (deleted < max_rows && idem_scan_next(&scan))
	{
		*from = record_xid(&scan);
		deleted += idem_table_delete(table, &scan.slot->tts_tid, false);
	}
	idem_scan_end(&scan);
	return deleted;
}

static int64
next_unassigned_xid(void)
{
	return (int64) U64FromFullTransactionId(ReadNextFullTransactionId());
}

/*
 * A record whose id this server has yet to assign came by logical replication.
 * No filler's snapshot sees that id, so its subject could never be cached.
 *
 * The next id is read again once the scan has its snapshot.  A transaction of
 * this server may have begun and committed since the first reading, and to
 * delete its record would bring an invalidated value back.
 */
static int64
delete_replicated_records(IdemTable *table, int64 max_rows)
{
	ScanKeyData key;
	IdemScan scan;
	int64 deleted = 0;

	ScanKeyInit(&key,
				1,
				BTGreaterEqualStrategyNumber,
				F_INT8GE,
				Int64GetDatum(next_unassigned_xid()));
	idem_scan_begin(&scan, table, BY_XID, &key, 1, IDEM_SCAN_LATEST);
	while (deleted < max_rows && idem_scan_next(&scan))
		if (record_xid(&scan) >= next_unassigned_xid())
			deleted += idem_table_delete(table, &scan.slot->tts_tid, false);
	idem_scan_end(&scan);
	return deleted;
}

/* Delete the records before the horizon.  The batch's position is an id here, not a moment. */
int64
idem_invalidations_purge(int64 horizon, IdemPurgeBatch *batch)
{
	IdemTable table;
	int64 deleted;

	if (!idem_table_try_open(&table, &invalidations, RowExclusiveLock))
		return 0;
	deleted = delete_seen_records(&table, &batch->from, horizon, batch->max_rows);
	deleted += delete_replicated_records(&table, batch->max_rows - deleted);
	idem_table_close(&table);
	return deleted;
}
