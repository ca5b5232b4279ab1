/*
 * table.h
 *	  Finding the extension's tables, and using them without SQL.
 *
 * Going straight to the table and index access methods saves the planner and
 * most of the executor, lets a caller see rows that its snapshot cannot, and
 * takes no predicate lock.  Nothing here checks privileges: see call/privileges.h.
 */
#ifndef IDEM_TABLE_H
#define IDEM_TABLE_H

#include "access/genam.h"
#include "access/skey.h"
#include "executor/tuptable.h"
#include "storage/lockdefs.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

#include "base/field.h"

#define IDEM_SCHEMA "idem_store"

#define IDEM_MAX_COLUMNS 20
#define IDEM_MAX_INDEXES 3
#define IDEM_MAX_INDEX_COLUMNS 4

typedef struct IdemColumn
{
	const char *name;
	Oid type;
} IdemColumn;

/* A btree index, known by its columns because its name and OID can change. */
typedef struct IdemIndex
{
	int ncolumns;
	int columns[IDEM_MAX_INDEX_COLUMNS]; /* positions in IdemTableDef.columns */
} IdemIndex;

/* What the code expects of a table.  Each is a static variable, as it also caches what was found.
 */
typedef struct IdemTableDef
{
	const char *name;
	int ncolumns;
	const IdemColumn *columns;
	int nindexes;
	IdemIndex indexes[IDEM_MAX_INDEXES];

	/* Private to table.c, and read-only for scan.c and write.c. */
	bool watched;      /* it is in the list that invalidations go through */
	bool verified;     /* the fields below are up to date */
	uint64 generation; /* advances whenever the table is invalidated */
	Oid oid;
	bool plain; /* nothing has been added that an insert must honour */
	AttrNumber attnums[IDEM_MAX_COLUMNS];
	Oid index_oids[IDEM_MAX_INDEXES];
	struct IdemTableDef *next;
} IdemTableDef;

typedef struct IdemTable
{
	IdemTableDef *def;
	Relation relation;
	LOCKMODE lockmode;
	bool written;
} IdemTable;

/* Called when a table is first opened or has changed.  It raises an error if it cannot be used. */
extern void (*idem_table_check_hook)(Relation relation);

/* table.c */
extern Oid idem_table_oid(const char *name);
extern void idem_table_open(IdemTable *table, IdemTableDef *def, LOCKMODE lockmode);
extern bool idem_table_try_open(IdemTable *table, IdemTableDef *def, LOCKMODE lockmode);
extern void idem_table_close(IdemTable *table);

/* scan.c */
typedef enum IdemScanRows
{
	IDEM_SCAN_LATEST,      /* what has committed by the start of the scan, and our own writes */
	IDEM_SCAN_ALL_VERSIONS /* whatever vacuum must keep: uncommitted and deleted versions too */
} IdemScanRows;

typedef struct IdemScan
{
	IdemTable *table;
	TupleTableSlot *slot; /* the current row version */
	Snapshot snapshot;    /* NULL in a scan of all versions */
	SnapshotData any_version;
	Relation index;
	IndexScanDesc index_scan;
} IdemScan;

extern void idem_scan_key_text(ScanKey key, AttrNumber column, const char *value);
extern void idem_scan_begin(IdemScan *scan, IdemTable *table, int index, ScanKey keys, int nkeys,
							IdemScanRows rows);
extern bool idem_scan_next(IdemScan *scan);
extern bool idem_scan_previous(IdemScan *scan);
extern bool idem_scan_visible(IdemScan *scan, Snapshot snapshot);
extern IdemField idem_scan_field(IdemScan *scan, int column);
extern void idem_scan_copy(IdemScan *scan, IdemField *fields);
extern void idem_scan_end(IdemScan *scan);

/* write.c.  Rows are arrays in the order of IdemTableDef.columns. */
extern void idem_table_insert(IdemTable *table, const IdemField *fields);
extern bool idem_table_update(IdemTable *table, ItemPointer version, const IdemField *fields,
							  bool wait);
extern bool idem_table_delete(IdemTable *table, ItemPointer version, bool wait);

#endif
