/*
 * signatures.h
 *	  Reading a webhook's signature header.
 */
#ifndef IDEM_SIGNATURES_H
#define IDEM_SIGNATURES_H

#include "base/bytes.h"
#include "webhook/providers.h"

#define IDEM_MAX_SIGNATURES 64

/* Everything points into the header's text. */
typedef struct IdemSignatures
{
	int count;
	IdemBytes signatures[IDEM_MAX_SIGNATURES];
	IdemBytes timestamp; /* its data is NULL if there is none */
} IdemSignatures;

/* Add one header line's items to *found.  Return NULL, or what to tell the sender. */
extern const char *idem_signatures_parse(const IdemSignatureSyntax *syntax, const char *header,
										 IdemSignatures *found);

#endif
