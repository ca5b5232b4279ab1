/*
 * payload.h
 *	  Reading a request, a response or a cached value, whatever SQL type it arrives in.
 */
#ifndef IDEM_PAYLOAD_H
#define IDEM_PAYLOAD_H

#include "base/bytes.h"

extern Oid idem_arg_payload_type(FunctionCallInfo fcinfo, int n, const char *name);
extern IdemPayload idem_arg_payload(FunctionCallInfo fcinfo, int n, const char *name);
extern bool idem_arg_payload_if_fits(FunctionCallInfo fcinfo, int n, const char *name,
									 IdemPayload *payload);

#endif
