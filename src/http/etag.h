/*
 * etag.h
 *	  Entity tags.
 */
#ifndef IDEM_ETAG_H
#define IDEM_ETAG_H

#include "base/bytes.h"

extern const char *idem_etag_of(IdemPayload content, bool weak);
extern const char *idem_arg_etag(FunctionCallInfo fcinfo, int n);

#endif
