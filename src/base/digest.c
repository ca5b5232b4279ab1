/*
 * digest.c
 *	  SHA-256.
 *
 * One OpenSSL context serves the backend for life.  That is cheaper than
 * making one a digest, and an error in mid-digest leaks nothing.
 */
#include "postgres.h"

#include <openssl/evp.h>

#include "miscadmin.h"
#include "port/pg_bswap.h"

#include "base/digest.h"

/* Bytes hashed between two checks for a cancel request. */
#define STRIDE ((Size) 1024 * 1024)

static EVP_MD_CTX *context;

static void
check_openssl(bool succeeded)
{
	if (!succeeded)
		elog(ERROR, "OpenSSL could not compute SHA-256");
}

void
idem_digest_begin(const char *tag)
{
	static bool has_algorithm = false;

	if (context == NULL)
		context = EVP_MD_CTX_new();
	check_openssl(context != NULL);

	/* Naming the algorithm again would have OpenSSL 3 look it up again. */
	check_openssl(EVP_DigestInit_ex(context, has_algorithm ? NULL : EVP_sha256(), NULL));
	has_algorithm = true;
	idem_digest_add(tag, strlen(tag));
}

void
idem_digest_add(const void *data, Size length)
{
	for (Size done = 0; done < length; done += STRIDE)
	{
		CHECK_FOR_INTERRUPTS();
		check_openssl(EVP_DigestUpdate(context,
									   (const char *) data + done,
									   Min(length - done, STRIDE)));
	}
}

/* Add bytes after their length, so that neighbours cannot run together. */
void
idem_digest_add_framed(IdemBytes bytes)
{
	uint32 length = pg_hton32(bytes.length);

	idem_digest_add(&length, sizeof(length));
	idem_digest_add(bytes.data, bytes.length);
}

IdemDigest
idem_digest_end(void)
{
	IdemDigest digest;

	check_openssl(EVP_DigestFinal_ex(context, digest.bytes, NULL));
	return digest;
}
