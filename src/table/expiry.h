/*
 * expiry.h
 *	  How a table of the extension has its old rows purged.
 *
 * To have a table purged, give it an index on the moment at which a row may go,
 * fill in an IdemPurgeTask whose function calls idem_expiry_purge(), and register
 * it from _PG_init().
 */
#ifndef IDEM_EXPIRY_H
#define IDEM_EXPIRY_H

#include "nodes/pg_list.h"

#include "table/table.h"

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
} IdemPurgeTask;

extern List *idem_purge_tasks;
extern void idem_purge_register(const IdemPurgeTask *task);

extern int64 idem_expiry_purge(IdemTableDef *def, int index, IdemPurgeBatch *batch);

/* Call this after writing rows that will expire.  It may ask for a purge, and never raises or
 * waits. */
extern void idem_after_write(void);
extern void (*idem_after_write_hook)(void);

#endif
