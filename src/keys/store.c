/*
 * store.c
 *	  Choosing the store.
 *
 * Keys are in idem_store.keys until idem_distribute() has made sharded_keys.  It
 * does so under an exclusive lock on the former, which is therefore opened first
 * whichever store turns out to be in use.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "keys/store.h"

static void
choose(IdemStore *store)
{
	store->sharded =
		get_relname_relid(IDEM_SHARDED_KEYS, RelationGetNamespace(store->table.relation));
	store->ops = OidIsValid(store->sharded) ? &idem_sql_store : &idem_direct_store;
}

void
idem_store_open(IdemStore *store, LOCKMODE lockmode)
{
	idem_table_open(&store->table, &idem_keys_table, lockmode);
	choose(store);
}

void
idem_store_close(IdemStore *store)
{
	idem_table_close(&store->table);
}

static int64
purge(IdemPurgeBatch *batch)
{
	IdemStore store;
	int64 deleted;

	if (!idem_table_try_open(&store.table, &idem_keys_table, AccessShareLock))
		return 0;
	choose(&store);
	deleted = store.ops->purge(&store, batch);
	idem_store_close(&store);
	return deleted;
}

const IdemPurgeTask idem_store_purge_task = {"keys", purge};
