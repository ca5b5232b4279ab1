/*
 * usage.c
 *	  Counting requests by version, client and day.
 *
 * One row a count would have a client's requests queue for it.  So a count is
 * the sum of several rows: a request adds to the first that nobody is using,
 * and makes another if there is none.  They number about as many as the
 * requests that ran at once, and nobody waits.
 *
 * An old snapshot, such as a dump's, keeps every replaced version of a row, and
 * each request would read them all.  So after a few hundred it makes another
 * row, and the newest row is tried first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_collation_d.h"
#include "common/int.h"
#include "utils/date.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/settings.h"
#include "call/args.h"
#include "call/privileges.h"
#include "call/returns.h"
#include "table/expiry.h"
#include "versions/usage.h"

PG_FUNCTION_INFO_V1(idem_api_usage);
PG_FUNCTION_INFO_V1(idem_api_forget);

#define MAX_VERSIONS_READ 500

/* A part's number is the millisecond of the day and then this many random bits, negated. */
#define RANDOM_BITS 36

enum
{
	VERSION,
	CLIENT,
	DAY,
	REQUESTS,
	LAST_SEEN_AT,
	PART,
	COLUMN_COUNT
};

enum
{
	BY_VERSION,
	BY_DAY
};

static const IdemColumn columns[COLUMN_COUNT] = {
	[VERSION] = {"version", TEXTOID},
	[CLIENT] = {"client", TEXTOID},
	[DAY] = {"day", TIMESTAMPTZOID},
	[REQUESTS] = {"requests", INT8OID},
	[LAST_SEEN_AT] = {"last_seen_at", TIMESTAMPTZOID},
	[PART] = {"part", INT8OID},
};

static IdemTableDef usage = {
	.name = "api_usage",
	.ncolumns = COLUMN_COUNT,
	.columns = columns,
	.nindexes = 2,
	.indexes[BY_VERSION] = {4, {VERSION, CLIENT, DAY, PART}},
	.indexes[BY_DAY] = {1, {DAY}},
};

/* Add the scan's row to a count. */
static void
add_part_to_count(IdemField *count, IdemScan *scan)
{
	TimestampTz seen = DatumGetTimestampTz(idem_scan_field(scan, LAST_SEEN_AT).value);
	int64 sum;

	if (pg_add_s64_overflow(DatumGetInt64(count[REQUESTS].value),
							DatumGetInt64(idem_scan_field(scan, REQUESTS).value),
							&sum))
		sum = PG_INT64_MAX;
	count[REQUESTS].value = Int64GetDatum(sum);
	if (seen > DatumGetTimestampTz(count[LAST_SEEN_AT].value))
		count[LAST_SEEN_AT].value = TimestampTzGetDatum(seen);
}

/* Add a request to a part of its count.  Return false if no free one is found. */
static bool
add_to_free_part(IdemTable *table, const IdemField *request)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	ScanKeyData keys[3];
	IdemScan scan;
	bool added = false;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, request[VERSION].value);
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TEXTEQ, request[CLIENT].value);
	ScanKeyInit(&keys[2], 3, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ, request[DAY].value);
	idem_scan_begin(&scan, table, BY_VERSION, keys, lengthof(keys), IDEM_SCAN_ALL_VERSIONS);
	for (int read = 0; !added && read < MAX_VERSIONS_READ && idem_scan_next(&scan); read++)
	{
		IdemField row[COLUMN_COUNT];

		if (!idem_scan_visible(&scan, latest))
			continue;
		memcpy(row, request, sizeof(row));
		row[PART] = idem_scan_field(&scan, PART);
		add_part_to_count(row, &scan);
		added = idem_table_update(table, &scan.slot->tts_tid, row, false);
	}
	idem_scan_end(&scan);
	UnregisterSnapshot(latest);
	return added;
}

/* Partly random, so that it is also unlike any that was restored or replicated. */
static int64
new_part_number(TimestampTz now)
{
	int64 millisecond = now % USECS_PER_DAY / 1000;
	uint64 random;

	if (!pg_strong_random(&random, sizeof(random)))
		elog(ERROR, "could not generate a random number");
	return -((millisecond << RANDOM_BITS) + (int64) (random >> (64 - RANDOM_BITS)));
}

/* A client's name may come straight from a request, so a long one is cut rather than refused. */
static IdemField
client_field(const char *client)
{
	return idem_text_field(pnstrdup(client,
									pg_mbcliplen(client, (int) strlen(client), IDEM_MAX_NAME)));
}

/* Count a request, unless that would mean failing or waiting. */
void
idem_usage_count(const char *version, const char *client, TimestampTz now)
{
	IdemField request[COLUMN_COUNT] = {
		[VERSION] = idem_text_field(version),
		[CLIENT] = client_field(client),
		[DAY] = idem_time_field(now - now % USECS_PER_DAY),
		[REQUESTS] = idem_field(INT8OID, Int64GetDatum(1)),
		[LAST_SEEN_AT] = idem_time_field(now),
	};
	IdemTable table;

	if (XactReadOnly || !idem_table_try_open(&table, &usage, RowExclusiveLock))
		return;

	if (!add_to_free_part(&table, request))
	{
		request[PART] = idem_field(INT8OID, Int64GetDatum(new_part_number(now)));
		idem_table_insert(&table, request);
	}
	idem_table_close(&table);
	idem_after_write();
}

static bool
column_equals(IdemScan *scan, int column, IdemField wanted)
{
	return DatumGetBool(DirectFunctionCall2Coll(texteq,
												C_COLLATION_OID,
												wanted.value,
												idem_scan_field(scan, column).value));
}

static bool
is_part_of(const IdemField *count, IdemScan *scan)
{
	return column_equals(scan, VERSION, count[VERSION]) &&
		   column_equals(scan, CLIENT, count[CLIENT]) &&
		   idem_field_time(count[DAY]) == idem_field_time(idem_scan_field(scan, DAY));
}

Datum
idem_api_usage(PG_FUNCTION_ARGS)
{
	Datum since = TimestampTzGetDatum(DT_NOBEGIN);
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "idempotency count", ALLOCSET_DEFAULT_SIZES);
	IdemTable table;
	IdemScan scan;

	(void) idem_arg(fcinfo, 0, TIMESTAMPTZOID, &since);
	idem_require_grant("idem_api_usage()", IDEM_READ);
	idem_rows_begin(fcinfo);

	/* The index brings the parts of a count together. */
	idem_table_open(&table, &usage, AccessShareLock);
	idem_scan_begin(&scan, &table, BY_VERSION, NULL, 0, IDEM_SCAN_LATEST);
	for (bool more = idem_scan_next(&scan); more; MemoryContextReset(memory))
	{
		MemoryContext caller = MemoryContextSwitchTo(memory);
		IdemField count[COLUMN_COUNT];

		idem_scan_copy(&scan, count);
		MemoryContextSwitchTo(caller);
		while ((more = idem_scan_next(&scan)) && is_part_of(count, &scan))
			add_part_to_count(count, &scan);

		count[DAY] = idem_field(DATEOID, DirectFunctionCall1(timestamp_date, count[DAY].value));
		if (idem_field_time(count[LAST_SEEN_AT]) >= DatumGetTimestampTz(since))
			idem_rows_add(fcinfo, count, LAST_SEEN_AT + 1);
	}
	idem_scan_end(&scan);
	idem_table_close(&table);
	MemoryContextDelete(memory);
	return (Datum) 0;
}

/*
 * Delete the part that a scan has found, and say whether it was still there.
 *
 * A request may have counted in it since the scan's snapshot, so we look up its
 * latest version.  Starting the whole scan again would not do: a busy client
 * would change the row each time before the scan got to it.
 */
static bool
delete_part(IdemTable *table, IdemScan *found)
{
	ScanKeyData keys[4];
	bool exists;
	bool deleted;

	ScanKeyInit(&keys[0],
				1,
				BTEqualStrategyNumber,
				F_TEXTEQ,
				idem_scan_field(found, VERSION).value);
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TEXTEQ, idem_scan_field(found, CLIENT).value);
	ScanKeyInit(&keys[2],
				3,
				BTEqualStrategyNumber,
				F_TIMESTAMPTZ_EQ,
				idem_scan_field(found, DAY).value);
	ScanKeyInit(&keys[3], 4, BTEqualStrategyNumber, F_INT8EQ, idem_scan_field(found, PART).value);
	do
	{
		IdemScan scan;

		idem_scan_begin(&scan, table, BY_VERSION, keys, lengthof(keys), IDEM_SCAN_LATEST);
		exists = idem_scan_next(&scan);
		deleted = exists && idem_table_delete(table, &scan.slot->tts_tid, true);
		idem_scan_end(&scan);
	} while (exists && !deleted);
	return deleted;
}

Datum
idem_api_forget(PG_FUNCTION_ARGS)
{
	IdemField client = client_field(idem_arg_text(fcinfo, 0, "client"));
	IdemTable table;
	IdemScan scan;
	int64 deleted = 0;

	idem_require_owner("idem_api_forget()", IDEM_WRITE);
	idem_table_open(&table, &usage, RowExclusiveLock);
	idem_scan_begin(&scan, &table, BY_VERSION, NULL, 0, IDEM_SCAN_LATEST);
	while (idem_scan_next(&scan))
		if (column_equals(&scan, CLIENT, client))
			deleted += delete_part(&table, &scan);
	idem_scan_end(&scan);
	idem_table_close(&table);
	return idem_return(fcinfo, idem_field(INT8OID, Int64GetDatum(deleted)));
}

/* The start of the last day that is wholly past the retention at a moment. */
static TimestampTz
last_expired_day(TimestampTz moment)
{
	return moment - idem_lifetime(&idem_usage_retention) - USECS_PER_DAY;
}

static int64
purge_usage(IdemPurgeBatch *batch)
{
	IdemPurgeBatch days = *batch;
	int64 deleted;

	days.now = last_expired_day(batch->now);
	deleted = idem_expiry_purge(&usage, BY_DAY, &days);
	batch->from = days.from;
	return deleted;
}

void
idem_usage_init(void)
{
	static const IdemPurgeTask task = {"api_usage", purge_usage};

	idem_purge_register(&task);
}
