/*
 * expiry.c
 *	  How a table of the extension has its old rows purged.
 */
#include "postgres.h"

#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/expiry.h"

List *idem_purge_tasks = NIL;
void (*idem_after_write_hook)(void) = NULL;

void
idem_purge_register(const IdemPurgeTask *task)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	idem_purge_tasks = lappend(idem_purge_tasks, unconstify(IdemPurgeTask *, task));
	MemoryContextSwitchTo(caller);
}

void
idem_after_write(void)
{
	if (idem_after_write_hook)
		idem_after_write_hook();
}

/* Delete rows whose moment in the index has come.  A table or row that is in use is skipped. */
int64
idem_expiry_purge(IdemTableDef *def, int index, IdemPurgeBatch *batch)
{
	ScanKeyData keys[2];
	IdemTable table;
	IdemScan scan;
	int64 deleted = 0;

	if (!idem_table_try_open(&table, def, RowExclusiveLock))
		return 0;

	ScanKeyInit(&keys[0],
				1,
				BTGreaterEqualStrategyNumber,
				F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(batch->from));
	ScanKeyInit(&keys[1],
				1,
				BTLessEqualStrategyNumber,
				F_TIMESTAMPTZ_LE,
				TimestampTzGetDatum(batch->now));
	idem_scan_begin(&scan, &table, index, keys, lengthof(keys), IDEM_SCAN_LATEST);
	while (deleted < batch->max_rows && idem_scan_next(&scan))
	{
		batch->from = idem_field_time(idem_scan_field(&scan, def->indexes[index].columns[0]));
		deleted += idem_table_delete(&table, &scan.slot->tts_tid, false);
	}
	idem_scan_end(&scan);
	idem_table_close(&table);
	return deleted;
}
