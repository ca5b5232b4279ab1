/*
 * ids.c
 *	  Sets of 64-bit numbers: the subjects of an entry, and the transactions it did not see.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/array.h"
#include "utils/snapmgr.h"

#include "cache/ids.h"

static int
compare_ids(const void *left, const void *right)
{
	int64 a = *(const int64 *) left;
	int64 b = *(const int64 *) right;

	return (a > b) - (a < b);
}

/* Make a set of an array, which is sorted in place. */
IdemIds
idem_ids_make(int64 *values, int count)
{
	qsort(values, count, sizeof(int64), compare_ids);
	return (IdemIds){values, (int) qunique(values, count, sizeof(int64), compare_ids)};
}

/* The result may share memory with the right-hand set. */
IdemIds
idem_ids_union(IdemIds left, IdemIds right)
{
	int64 *values;

	if (left.count == 0 || (left.count == right.count &&
							memcmp(left.values, right.values, sizeof(int64) * left.count) == 0))
		return right;

	values = palloc(sizeof(int64) * (left.count + right.count));
	memcpy(values, left.values, sizeof(int64) * left.count);
	memcpy(values + left.count, right.values, sizeof(int64) * right.count);
	return idem_ids_make(values, left.count + right.count);
}

IdemField
idem_ids_field(IdemIds ids)
{
	Datum *elements = palloc(sizeof(Datum) * ids.count);

	for (int i = 0; i < ids.count; i++)
		elements[i] = Int64GetDatum(ids.values[i]);
	return idem_pointer_field(INT8ARRAYOID,
							  construct_array(elements,
											  ids.count,
											  INT8OID,
											  sizeof(int64),
											  FLOAT8PASSBYVAL,
											  TYPALIGN_DOUBLE));
}

/* The result may point into the field. */
IdemIds
idem_field_ids(IdemField field)
{
	ArrayType *array = field.isnull ? NULL : DatumGetArrayTypeP(field.value);

	if (array == NULL || ARR_NDIM(array) != 1 || ARR_HASNULL(array))
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a cache entry is damaged"),
				errhint("Call idem_cache_forget()."));
	return (IdemIds){(int64 *) ARR_DATA_PTR(array), ARR_DIMS(array)[0]};
}

/* Give an id its epoch.  One that is in use is within 2^31 of the next, whose epoch is known. */
static int64
widen_xid(TransactionId xid, FullTransactionId next)
{
	return (int64) U64FromFullTransactionId(next) + (int32) (xid - XidFromFullTransactionId(next));
}

int64
idem_widen_xid(TransactionId xid)
{
	return widen_xid(xid, ReadNextFullTransactionId());
}

/* Add the transactions that a snapshot does not see.  The lower of the two limits remains. */
static IdemIds
add_unseen_of_snapshot(IdemIds unseen, Snapshot snapshot)
{
	FullTransactionId next = ReadNextFullTransactionId();
	TransactionId own = GetTopTransactionIdIfAny();
	int64 *values = palloc(sizeof(int64) * (snapshot->xcnt + 2));
	int count = 0;

	/*
	 * A snapshot that was taken on a standby, before its promotion, has an empty
	 * xip.  All that we know it to see is what comes before its xmin.
	 */
	int64 limit = widen_xid(snapshot->takenDuringRecovery ? snapshot->xmin : snapshot->xmax, next);

	if (unseen.count > 0)
		limit = Min(limit, unseen.values[unseen.count - 1]);

	values[count++] = limit;
	for (uint32 i = 0; i < snapshot->xcnt; i++)
		values[count++] = widen_xid(snapshot->xip[i], next);

	/*
	 * A snapshot never lists its own transaction as running.  But that may yet
	 * change the data and invalidate, and this must spoil the value too.
	 */
	if (TransactionIdIsValid(own))
		values[count++] = widen_xid(own, next);

	unseen = idem_ids_union(unseen, idem_ids_make(values, count));
	while (unseen.values[unseen.count - 1] > limit)
		unseen.count--;
	return unseen;
}

/* Add a node of the server's heap of registered snapshots, its later siblings, and all below. */
static IdemIds
add_unseen_of_heap(IdemIds unseen, pairingheap_node *node)
{
	check_stack_depth();
	for (; node != NULL; node = node->next_sibling)
	{
		unseen = add_unseen_of_snapshot(unseen, pairingheap_container(SnapshotData, ph_node, node));
		unseen = add_unseen_of_heap(unseen, node->first_child);
	}
	return unseen;
}

/*
 * Add the transactions that any read by this transaction may still miss.
 *
 * Neither the latest snapshot nor the active one would do.  A query further up
 * the stack of function calls, or an open cursor, goes on reading under an older
 * one, and a value that it read would pass for newer than it is.
 *
 * Each of those has registered its snapshot, so we register ours and follow its
 * links through the server's heap of them.  DO and CALL register none, and keep
 * theirs in the portal.
 *
 * No function of the server can replace this walk.  GetOldestSnapshot() is gone
 * in PostgreSQL 18, and compares by xmin, which all snapshots share while some
 * old transaction stays open.  Counting everything from TransactionXmin on as
 * unseen would be safe, but then a tag that was invalidated once could not be
 * cached again until that old transaction ended.
 */
IdemIds
idem_unseen_add(IdemIds unseen)
{
	Snapshot active = RegisterSnapshot(GetActiveSnapshot());
	pairingheap_node *root = &active->ph_node;

	while (root->prev_or_parent != NULL)
		root = root->prev_or_parent;
	unseen = add_unseen_of_heap(unseen, root);
	UnregisterSnapshot(active);

	if (ActivePortal && ActivePortal->portalSnapshot)
		unseen = add_unseen_of_snapshot(unseen, ActivePortal->portalSnapshot);
	return unseen;
}
