/*
 * shared.h
 *	  What the server remembers about each database until it restarts.
 */
#ifndef IDEM_SHARED_H
#define IDEM_SHARED_H

#include "nodes/pg_list.h"

#include "common/clock.h"
#include "common/outcome.h"

#define IDEM_PURGE_ERROR_SIZE 200

typedef struct IdemPurgeState
{
	TimestampTz requested_at;          /* when a backend last asked for a worker; 0 if never */
	TimestampTz purged_at;             /* when a purge last succeeded; 0 if never */
	bool unfinished;                   /* the worker stopped early to give other databases a turn */
	char error[IDEM_PURGE_ERROR_SIZE]; /* why the last purge failed; empty if it did not */
} IdemPurgeState;

extern bool idem_preloaded;

extern void idem_shared_init(void);

/* Counts for the current database.  They are kept only when preloaded. */
extern void idem_count(IdemOutcome outcome, int64 count);
extern int64 idem_counted(IdemOutcome outcome);

/* The state is under a spinlock between these two calls. */
extern IdemPurgeState *idem_purge_state_lock(Oid database);
extern void idem_purge_state_unlock(void);

extern IdemPurgeState idem_purge_state(Oid database);
extern void idem_shared_forget_others(List *databases);

#endif
