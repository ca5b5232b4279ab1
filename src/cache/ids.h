/*
 * ids.h
 *	  Sets of 64-bit numbers: the subjects of an entry, and the transactions it did not see.
 */
#ifndef IDEM_IDS_H
#define IDEM_IDS_H

#include "base/field.h"

/* Ascending, and each once. */
typedef struct IdemIds
{
	int64 *values;
	int count;
} IdemIds;

extern IdemIds idem_ids_make(int64 *values, int count);
extern IdemIds idem_ids_union(IdemIds left, IdemIds right);
extern IdemField idem_ids_field(IdemIds ids);
extern IdemIds idem_field_ids(IdemField field);

/*
 * A snapshot is stored as its "unseen": the top-level transactions that were
 * running, and last the first id from which on it sees none at all.
 */
extern int64 idem_widen_xid(TransactionId xid);
extern IdemIds idem_unseen_add(IdemIds unseen);

#endif
