/*
 * token.h
 *	  The tokens that name fills, and what their age says about a put.
 */
#ifndef IDEM_CACHE_TOKEN_H
#define IDEM_CACHE_TOKEN_H

extern void idem_cache_token_init(void);
extern int64 idem_cache_token_next(void);
extern bool idem_cache_token_is_future(int64 token);
extern bool idem_cache_token_predates_rollback(int64 token);

#endif
