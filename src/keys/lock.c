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

#include "base/digest.h"
#include "keys/lock.h"

#define KEY_LOCK_CLASS IDEM_LOCK_CLASS(0)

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

	return idem_lock_tag(KEY_LOCK_CLASS, hash);
}
