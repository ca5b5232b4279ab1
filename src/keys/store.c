/*
 * store.c
 *	  Choosing the store.
 *
 * Keys are in idem_store.keys until they are moved to another store's table.  The
 * move holds an exclusive lock on idem_store.keys.  So that table is locked first
 * whichever store is in use, and no call reads one store and writes the other.
 */
#include "postgres.h"

#include "keys/store.h"

const IdemStoreOps *idem_other_store = NULL;

static void
choose_store(IdemStore *store)
{
	store->other_table = idem_other_store ? idem_other_store->locate(store) : InvalidOid;
	store->ops = OidIsValid(store->other_table) ? idem_other_store : &idem_direct_store;
}

void
idem_store_open(IdemStore *store, LOCKMODE lockmode)
{
	idem_table_open(&store->table, &idem_keys_table, lockmode);
	choose_store(store);
}

void
idem_store_close(IdemStore *store)
{
	idem_table_close(&store->table);
}

/* Open the store, visit the rows that pass the filter, and close it. */
void
idem_store_visit(LOCKMODE lockmode, IdemFilter filter, IdemVisitor visit, void *context)
{
	IdemStore store;

	idem_store_open(&store, lockmode);
	store.ops->list(&store, filter, visit, context);
	idem_store_close(&store);
}

static int64
purge_keys(IdemPurgeBatch *batch)
{
	IdemStore store;
	int64 deleted;

	if (!idem_table_try_open(&store.table, &idem_keys_table, AccessShareLock))
		return 0;
	choose_store(&store);
	deleted = store.ops->purge(&store, batch);
	idem_store_close(&store);
	return deleted;
}

const IdemPurgeTask idem_store_purge_task = {"keys", purge_keys};
