/*
 * invalidation.h
 *	  The record of which transaction invalidated which key or tag.
 */
#ifndef IDEM_INVALIDATION_H
#define IDEM_INVALIDATION_H

#include "cache/ids.h"
#include "table/expiry.h"

extern int64 idem_subject_of_key(const char *scope, const char *key);
extern int64 idem_subject_of_tag(const char *tag);

extern void idem_invalidate(int64 subject);
extern bool idem_is_invalidated(IdemIds subjects, IdemIds unseen);

extern int64 idem_invalidations_purge(int64 horizon, IdemPurgeBatch *batch);

#endif
