/*
 * lock.c
 *	  The lock that a transaction must hold to make a key its own.
 *
 * It is an advisory lock on a 64-bit hash of the key.  Clients choose keys, so
 * the hash has a secret seed.  Two keys that did collide would get a needless
 * in_progress while both are open, and never each other's response.  A lock
 * belongs to the current transaction or savepoint.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_control.h"
#include "common/hashfn.h"
#include "storage/proc.h"

#include "base/compat.h"
#include "base/digest.h"
#include "keys/lock.h"

/*
 * The cluster's nonce is random, the same in every backend without shared memory
 * of our own, and outlives a restart as a prepared transaction's lock does.  It
 * is digested because pg_locks shows what is made from the result.
 */
static uint64
secret_seed(void)
{
	static uint64 seed;

	if (seed == 0)
	{
		IdemDigest digest;

		idem_digest_begin("idem-lock");
		idem_digest_add(GetMockAuthenticationNonce(), MOCK_AUTH_NONCE_LEN);
		digest = idem_digest_end();
		memcpy(&seed, digest.bytes, sizeof(seed));
	}
	return seed;
}

static uint64
mix(uint64 hash, const char *string)
{
	return hash_bytes_extended((const unsigned char *) string, (int) strlen(string), hash);
}

LOCKTAG
idem_lock_for(IdemKey id)
{
	uint64 hash = mix(mix(mix(secret_seed(), id.scope), id.kind), id.key);
	LOCKTAG lock;

	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, (uint32) (hash >> 32), (uint32) hash,
						 IDEM_LOCK_CLASS_KEY);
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

	/* A prepared transaction still names the process that began it, which has moved on. */
	*pid = process && idem_local_transaction(process) == holders[0].localTransactionId
			   ? process->pid
			   : 0;
	return count > 0;
}
