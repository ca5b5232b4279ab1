/*
 * purge.h
 *	  Deleting expired rows in the background.
 *
 * No answer depends on the purge: expiry is checked when a row is read.
 */
#ifndef IDEM_PURGE_H
#define IDEM_PURGE_H

#include "postmaster/bgworker.h"

#include "base/lock.h"
#include "table/expiry.h"

/* Of the lock that admits one automatic purge to a database at a time. */
#define IDEM_PURGE_LOCK_CLASS IDEM_LOCK_CLASS(1)

#define IDEM_NO_SLOT "no background worker slot is free"

/* launcher.c */
extern void idem_purge_init(void);
extern PGDLLEXPORT void idem_launcher_main(Datum unused);

/* worker.c */
extern PGDLLEXPORT void idem_worker_main(Datum argument);
extern BackgroundWorker idem_describe_worker(const char *type, const char *function);
extern bool idem_worker_start(Oid database, BackgroundWorkerHandle **handle);
extern bool idem_database_is_wanted(Oid database);
extern void idem_reload_settings(void);

/* demand.c */
extern void idem_purge_on_demand(void);

#endif
