/*
 * lock.h
 *	  The lock that a transaction must hold to make a key its own.
 */
#ifndef IDEM_LOCK_H
#define IDEM_LOCK_H

#include "storage/lock.h"
#include "utils/resowner.h"

#include "keys/row.h"

/* Second halves of advisory lock tags.  pg_advisory_lock() uses 1 and 2, and Citus a few more. */
#define IDEM_LOCK_CLASS_KEY 0x1de0
#define IDEM_LOCK_CLASS_PURGE 0x1de1
#define IDEM_LOCK_CLASS_CACHE 0x1dec

extern LOCKTAG idem_lock_for(IdemKey id);
extern bool idem_lock_try(const LOCKTAG *lock);
extern void idem_lock_wait(const LOCKTAG *lock);
extern void idem_lock_release(const LOCKTAG *lock, ResourceOwner owner);
extern bool idem_lock_holder(const LOCKTAG *lock, int *pid);

#endif
