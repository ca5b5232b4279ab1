/*
 * citus.h
 *	  Keys that Citus shards with the business rows.
 */
#ifndef IDEM_CITUS_H
#define IDEM_CITUS_H

#include "call/grants.h"
#include "keys/store.h"

/* The table that idem_distribute() moves the keys to.  It exists only from then on. */
#define IDEM_SHARDED_KEYS "sharded_keys"

extern void idem_citus_init(void);

/* store.c */
extern const IdemStoreOps idem_sharded_store;

#endif
