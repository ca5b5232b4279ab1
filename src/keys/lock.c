/*
 * lock.c
 *	  The lock that a transaction must hold to make a key its own.
 *
 * It is an advisory lock on 64 bits of a hash of the key.  Clients choose keys,
 * so the hash is keyed with a secret: nobody can pick a key whose lock is that
 * of someone else's.  A lock belongs to the current transaction or savepoint.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_control.h"
#include "storage/proc.h"

#include "common/compat.h"
#include "common/digest.h"
#include "keys/lock.h"

#define SECRET_LENGTH 16

LOCKTAG
idem_lock_for(IdemKey id)
{
	IdemDigest digest;
	uint32 halves[2];
	LOCKTAG lock;

	/*
	 * The cluster's nonce is random, the same in every backend without shared
	 * memory of our own, and outlives a restart as a prepared lock does.
	 */
	idem_digest_begin("L");
	idem_digest_add(GetMockAuthenticationNonce(), SECRET_LENGTH);
	idem_digest_add(id.scope, strlen(id.scope) + 1);
	idem_digest_add(id.kind, strlen(id.kind) + 1);
	idem_digest_add(id.key, strlen(id.key));
	digest = idem_digest_end();

	memcpy(halves, digest.bytes, sizeof(halves));
	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, halves[0], halves[1], IDEM_LOCK_CLASS_KEY);
	return lock;
}

static bool
acquire(const LOCKTAG *lock, bool wait)
{
	ResourceOwner caller = CurrentResourceOwner;
	LockAcquireResult result;

	/* The statement's owner would do, but a later statement could not release the lock from it. */
	CurrentResourceOwner = CurTransactionResourceOwner;
	result = LockAcquire(lock, ExclusiveLock, false, !wait);
	CurrentResourceOwner = caller;
	return result != LOCKACQUIRE_NOT_AVAIL;
}

bool
idem_lock_try(const LOCKTAG *lock)
{
	return acquire(lock, false);
}

/* Wait until the lock has been free, without keeping it. */
void
idem_lock_wait(const LOCKTAG *lock)
{
	(void) acquire(lock, true);
	idem_lock_release(lock, CurTransactionResourceOwner);
}

/* The owner is that of the transaction or savepoint to which the lock now belongs. */
void
idem_lock_release(const LOCKTAG *lock, ResourceOwner owner)
{
	ResourceOwner caller = CurrentResourceOwner;

	CurrentResourceOwner = owner;
	(void) LockRelease(lock, ExclusiveLock, false);
	CurrentResourceOwner = caller;
}

/* Does another transaction hold the lock?  Its pid is 0 if it is a prepared one. */
bool
idem_lock_holder(const LOCKTAG *lock, int *pid)
{
	int count;
	VirtualTransactionId *holders = GetLockConflicts(lock, ExclusiveLock, &count);
	PGPROC *process = count > 0 ? idem_process_of(holders[0]) : NULL;

	*pid = process ? process->pid : 0;
	return count > 0;
}
