/*
 * store.c
 *	  Opening the store.
 */
#include "postgres.h"

#include "keys/store.h"

void
idem_store_open(IdemStore *store, LOCKMODE lockmode)
{
	idem_table_open(&store->table, &idem_keys_table, lockmode);
	store->ops = &idem_direct_store;
}

void
idem_store_close(IdemStore *store)
{
	idem_table_close(&store->table);
}

static int64
purge(IdemPurgeBatch *batch)
{
	return idem_expiry_purge(&idem_keys_table, IDEM_INDEX_EXPIRY, batch);
}

static bool
overdue(TimestampTz moment)
{
	return idem_expiry_overdue(&idem_keys_table, IDEM_INDEX_EXPIRY, moment);
}

const IdemPurgeTask idem_store_purge_task = {"keys", purge, overdue};
