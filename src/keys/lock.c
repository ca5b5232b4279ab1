/*
 * lock.c
 *	  The lock that a transaction must hold to make a key its own.
 *
 * It is an advisory lock on a 64-bit hash of the key.  Clients choose keys, so
 * the hash has a secret seed.  Two keys that did collide would get a needless
 * in_progress while both are open, and never each other's response.
 *
 * The tag is a protocol between versions of the library.  During an upgrade old
 * and new backends run together, and if they disagreed both would say "new".
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_control.h"
#include "common/hashfn.h"

#include "base/digest.h"
#include "keys/lock.h"

#define KEY_LOCK_CLASS IDEM_LOCK_CLASS(0)

/*
 * Every backend must hash a key to the same lock, also after a restart, which a
 * prepared transaction's lock survives.  The cluster's authentication nonce is
 * random, is kept in pg_control, and needs no shared memory of ours.  We use
 * its digest, because pg_locks shows hashes made from the seed and the nonce
 * must stay secret.
 */
static uint64
key_lock_seed(void)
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
hash_key_part(uint64 hash, const char *string)
{
	return hash_bytes_extended((const unsigned char *) string, (int) strlen(string), hash);
}

LOCKTAG
idem_lock_for(IdemKey id)
{
	uint64 hash =
		hash_key_part(hash_key_part(hash_key_part(key_lock_seed(), id.scope), id.kind), id.key);

	return idem_lock_tag(KEY_LOCK_CLASS, hash);
}
