/*
 * lock.h
 *	  Advisory locks that belong to the current transaction or savepoint.
 */
#ifndef IDEM_LOCK_H
#define IDEM_LOCK_H

#include "storage/lock.h"
#include "utils/resowner.h"

/*
 * The last field of a lock's tag keeps each use apart from the others.
 * pg_advisory_lock() has 1 and 2, and Citus a few more.  Ours are numbered from
 * 0 to 15, and a number never changes, as older libraries may be running too.
 */
#define IDEM_LOCK_CLASS(number) (0x1de0 + (number))

extern LOCKTAG idem_lock_tag(uint16 class, uint64 name);
extern bool idem_lock_try(const LOCKTAG *lock);
extern void idem_lock_wait(const LOCKTAG *lock);
extern void idem_lock_release(const LOCKTAG *lock, ResourceOwner owner);
extern bool idem_lock_holder(const LOCKTAG *lock, int *pid);

#endif
