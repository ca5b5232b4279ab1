/*
 * payload.h
 *	  Requests, responses and cached values, whatever SQL type they arrive in.
 */
#ifndef IDEM_PAYLOAD_H
#define IDEM_PAYLOAD_H

#include "call/returns.h"

typedef struct IdemBytes
{
	const char *data;
	int length;
} IdemBytes;

/* At most one is set, and neither for NULL. */
typedef struct IdemPayload
{
	text *text;
	bytea *binary;
} IdemPayload;

extern Oid idem_arg_payload_type(FunctionCallInfo fcinfo, int n, const char *name);
extern IdemPayload idem_arg_payload(FunctionCallInfo fcinfo, int n, const char *name);
extern IdemPayload idem_payload_detoast(IdemPayload payload);
extern IdemBytes idem_payload_bytes(IdemPayload payload);
extern IdemBytes idem_utf8(const char *string);

#endif
