/*
 * lock.c
 *	  Advisory locks that belong to the current transaction or savepoint.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/lock.h"

LOCKTAG
idem_lock_tag(uint16 class, uint64 name)
{
	LOCKTAG lock;

	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, (uint32) (name >> 32), (uint32) name, class);
	return lock;
}

static bool
acquire_for_transaction(const LOCKTAG *lock, bool wait)
{
	ResourceOwner caller = CurrentResourceOwner;
	LockAcquireResult result;

	/*
	 * Record the lock under the resource owner of the transaction or savepoint,
	 * not that of the statement.  A later statement may release it, and
	 * LockRelease() only finds the locks of the current owner.
	 */
	CurrentResourceOwner = CurTransactionResourceOwner;
	result = LockAcquire(lock, ExclusiveLock, false, !wait);
	CurrentResourceOwner = caller;
	return result != LOCKACQUIRE_NOT_AVAIL;
}

bool
idem_lock_try(const LOCKTAG *lock)
{
	return acquire_for_transaction(lock, false);
}

/* Wait until the lock has been free, without keeping it. */
void
idem_lock_wait(const LOCKTAG *lock)
{
	(void) acquire_for_transaction(lock, true);
	idem_lock_release(lock, CurTransactionResourceOwner);
}

/*
 * Release a lock before its transaction ends.  The owner must be the resource
 * owner that now has it: the one that took it or, once that savepoint is
 * released, its parent.
 */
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

	/* A prepared transaction still names the process that began it, which has moved on. */
	*pid = process && idem_local_transaction(process) == holders[0].localTransactionId
			   ? process->pid
			   : 0;
	return count > 0;
}
