/*
 * bytes.h
 *	  Text and bytes, as they are stored and as they are hashed.
 */
#ifndef IDEM_BYTES_H
#define IDEM_BYTES_H

#include "fmgr.h"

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

extern IdemPayload idem_payload_detoast(IdemPayload payload);
extern IdemBytes idem_payload_bytes(IdemPayload payload);
extern IdemBytes idem_utf8(const char *string);

#endif
