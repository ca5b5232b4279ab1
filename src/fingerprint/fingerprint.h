/*
 * fingerprint.h
 *	  The digest by which a retry is told from another request.
 */
#ifndef IDEM_FINGERPRINT_H
#define IDEM_FINGERPRINT_H

#include "base/bytes.h"

extern bytea *idem_fingerprint_of(IdemBytes request, const char *operation);
extern bytea *idem_arg_fingerprint(FunctionCallInfo fcinfo, int n);

#endif
