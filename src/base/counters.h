/*
 * counters.h
 *	  Counters for each database, which last until the server restarts.
 */
#ifndef IDEM_COUNTERS_H
#define IDEM_COUNTERS_H

#include "nodes/pg_list.h"

#define IDEM_MAX_COUNTERS 32

extern bool idem_preloaded;

extern void idem_counters_init(void);
extern void idem_counters_keep_only(List *databases);

/* These are for the current database.  Without preloading nothing is counted, or can be read. */
extern void idem_count(int counter, int64 count);
extern int64 idem_counted(int counter);

#endif
