/*
 * entries.h
 *	  The table of cached values and fills.
 */
#ifndef IDEM_ENTRIES_H
#define IDEM_ENTRIES_H

#include "base/bytes.h"
#include "cache/ids.h"
#include "table/table.h"

typedef struct IdemCacheKey
{
	const char *scope;
	const char *key;
	int64 subject; /* the hash of both */
} IdemCacheKey;

/* A value or, while fresh_until is IDEM_NEVER, a fill whose lease ends at expires_at. */
typedef struct IdemEntry
{
	int64 token;
	TimestampTz fresh_until;
	TimestampTz expires_at;
	IdemIds unseen;   /* the transactions that the filler could not see */
	IdemIds subjects; /* the hashes of the key and of its tags */
	text *etag;
	IdemPayload value;       /* not yet fetched, if it is stored out of line */
	ItemPointerData version; /* where the row was found */
} IdemEntry;

extern void idem_entries_init(void);
extern void idem_entries_open(IdemTable *table, LOCKMODE lockmode);

extern bool idem_entries_find_value(IdemTable *table, IdemCacheKey id, IdemIds subjects,
									TimestampTz now, bool stale_will_do, IdemEntry *entry);
extern bool idem_entries_find_fill(IdemTable *table, IdemCacheKey id, int64 token,
								   IdemEntry *entry);
extern bool idem_entries_being_filled(IdemTable *table, IdemCacheKey id, TimestampTz now);

extern bool idem_entries_add(IdemTable *table, IdemCacheKey id, const IdemEntry *entry);
extern int64 idem_entries_forget(const char *scope);

#endif
