/*
 * scan.c
 *	  Reading the extension's tables through an index.
 *
 * The index scan itself returns every row version that vacuum could not yet
 * remove, and visibility is tested afterwards.  Scanning with an MVCC snapshot
 * would take predicate locks on index pages under SERIALIZABLE, and then
 * transactions with different keys would fail each other.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "table/table.h"

/* Match a text column of the index, counting from 1. */
void
idem_scan_key_text(ScanKey key, AttrNumber column, const char *value)
{
	ScanKeyInit(key, column, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(value));
}

/*
 * Start a scan of an open table.
 *
 * The scan takes its own snapshot, so that this is always newer than the locks
 * on the table and the index.  Waiting for a lock can mean waiting for ALTER
 * TABLE or pg_repack to write every row again, and to a snapshot from before
 * the wait the table would look empty.
 */
void
idem_scan_begin(IdemScan *scan, IdemTable *table, int index, ScanKey keys, int nkeys,
				IdemScanRows rows)
{
	scan->table = table;
	scan->slot = table_slot_create(table->relation, NULL);
	scan->index = index_open(table->def->index_oids[index], AccessShareLock);
	scan->snapshot = rows == IDEM_SCAN_LATEST ? RegisterSnapshot(GetLatestSnapshot()) : NULL;
	InitNonVacuumableSnapshot(scan->any_version, GlobalVisTestFor(table->relation));
	scan->index_scan =
		idem_index_beginscan(table->relation, scan->index, &scan->any_version, nkeys);
	index_rescan(scan->index_scan, keys, nkeys, NULL, 0);
}

static bool
step_to_visible_row(IdemScan *scan, ScanDirection direction)
{
	while (index_getnext_slot(scan->index_scan, direction, scan->slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (scan->snapshot == NULL || idem_scan_visible(scan, scan->snapshot))
			return true;
	}
	return false;
}

bool
idem_scan_next(IdemScan *scan)
{
	return step_to_visible_row(scan, ForwardScanDirection);
}

/* Like idem_scan_next(), but from the last match to the first. */
bool
idem_scan_previous(IdemScan *scan)
{
	return step_to_visible_row(scan, BackwardScanDirection);
}

/* Test the current version.  An MVCC snapshot from before the table's lock may see no row. */
bool
idem_scan_visible(IdemScan *scan, Snapshot snapshot)
{
	return table_tuple_satisfies_snapshot(scan->table->relation, scan->slot, snapshot);
}

/* One column of the current version, valid until the scan moves on. */
IdemField
idem_scan_field(IdemScan *scan, int column)
{
	const IdemTableDef *def = scan->table->def;
	IdemField field = {.type = def->columns[column].type};

	field.value = slot_getattr(scan->slot, def->attnums[column], &field.isnull);
	return field;
}

/* Copy the current version.  Values that are stored out of line stay there. */
void
idem_scan_copy(IdemScan *scan, IdemField *fields)
{
	const IdemTableDef *def = scan->table->def;
	TupleDesc description = RelationGetDescr(scan->table->relation);
	Datum *values = palloc(sizeof(Datum) * description->natts);
	bool *nulls = palloc(sizeof(bool) * description->natts);

	heap_deform_tuple(ExecCopySlotHeapTuple(scan->slot), description, values, nulls);
	for (int i = 0; i < def->ncolumns; i++)
	{
		int at = def->attnums[i] - 1;

		fields[i] = idem_field_if(!nulls[at], def->columns[i].type, values[at]);
	}
}

void
idem_scan_end(IdemScan *scan)
{
	index_endscan(scan->index_scan);
	index_close(scan->index, AccessShareLock);
	ExecDropSingleTupleTableSlot(scan->slot);
	UnregisterSnapshot(scan->snapshot);
}
