/*
 * digest.h
 *	  SHA-256.
 */
#ifndef IDEM_DIGEST_H
#define IDEM_DIGEST_H

#include "base/bytes.h"

#define IDEM_DIGEST_LENGTH 32

typedef struct IdemDigest
{
	uint8 bytes[IDEM_DIGEST_LENGTH];
} IdemDigest;

/* One digest is computed at a time.  The tag keeps each use apart from the others. */
extern void idem_digest_begin(const char *tag);
extern void idem_digest_add(const void *data, Size length);
extern void idem_digest_add_framed(IdemBytes bytes);
extern IdemDigest idem_digest_end(void);

#endif
