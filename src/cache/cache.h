/*
 * cache.h
 *	  Getting and putting cached values.
 */
#ifndef IDEM_CACHE_H
#define IDEM_CACHE_H

#include "cache/entries.h"
#include "call/outcome.h"

typedef struct IdemCacheRequest
{
	IdemCacheKey id;
	IdemIds subjects; /* of the key and of its tags */
	IdemDuration wait;
	IdemDuration lease;
} IdemCacheRequest;

/* A row of idem_cache_result.  A null pointer, or a token of zero, is returned as NULL. */
typedef struct IdemCacheAnswer
{
	IdemOutcome outcome;
	IdemPayload value;
	text *etag;
	int64 token;
} IdemCacheAnswer;

extern void idem_cache_init(void);
extern IdemCacheAnswer idem_cache_look_up(const IdemCacheRequest *request);
extern bool idem_cache_store(IdemCacheKey id, int64 token, IdemPayload value, IdemDuration ttl,
							 IdemDuration stale);
extern bool idem_cache_give_up(IdemCacheKey id, int64 token);

#endif
