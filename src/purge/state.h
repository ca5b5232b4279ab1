/*
 * state.h
 *	  How the purge of each database is doing.
 */
#ifndef IDEM_PURGE_STATE_H
#define IDEM_PURGE_STATE_H

#include "datatype/timestamp.h"

#define IDEM_PURGE_ERROR_SIZE 200

/* Backends with another version of the library read this too, so only add to its end. */
typedef struct IdemPurgeState
{
	TimestampTz requested_at;          /* when a backend last asked for a worker; 0 if never */
	TimestampTz purged_at;             /* when a purge last succeeded; 0 if never */
	bool unfinished;                   /* the worker stopped early to give other databases a turn */
	char error[IDEM_PURGE_ERROR_SIZE]; /* why the last purge failed; empty if it did not */
} IdemPurgeState;

/* None of these raises an error or takes a lock. */
extern IdemPurgeState idem_purge_state_read(Oid database);
extern bool idem_purge_state_write(Oid database, const IdemPurgeState *state);
extern void idem_purge_state_set_result(IdemPurgeState *state, const char *error);

#endif
