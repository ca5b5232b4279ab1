/*
 * expiry.h
 *	  How a table of the extension has its old rows purged.
 *
 * To have a table purged, give it an index on the moment at which a row may go,
 * fill in an IdemPurgeTask whose functions call the two idem_expiry_*()
 * functions, and register it from _PG_init().
 */
#ifndef IDEM_EXPIRY_H
#define IDEM_EXPIRY_H

#include "nodes/pg_list.h"

#include "common/table.h"

typedef struct IdemPurgeBatch
{
	TimestampTz now;
	int64 max_rows;
	TimestampTz from; /* where the last batch stopped, so that its dead rows are not read again */
} IdemPurgeBatch;

typedef struct IdemPurgeTask
{
	const char *name;

	/* Delete one batch without waiting, and return its size.  A short batch is the last. */
	int64 (*purge)(IdemPurgeBatch *batch);

	/* Might some row have expired by then?  Runs in a client's transaction, so must be quick. */
	bool (*overdue)(TimestampTz moment);
} IdemPurgeTask;

extern List *idem_purge_tasks;
extern void idem_purge_register(const IdemPurgeTask *task);

extern int64 idem_expiry_purge(IdemTableDef *def, int index, IdemPurgeBatch *batch);
extern bool idem_expiry_overdue(IdemTableDef *def, int index, TimestampTz moment);

/* Every function that has written rows that will expire calls this, with its tables closed. */
extern void idem_after_write(void);
extern void (*idem_after_write_hook)(void);

#endif
