/*
 * server.c
 *	  libFuzzer's entry point, and the little of a server that the parsers call.
 *
 * Every palloc() is a malloc() of its own, so that AddressSanitizer knows where
 * it ends.  The JSON lexer, string buffers and encodings are the real ones, from
 * libpgcommon.  No parser may raise an error, whatever a client sends.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "fuzz.h"

#define MAX_CHUNKS (1 << 20)

extern int LLVMFuzzerTestOneInput(const char *bytes, size_t length);

volatile sig_atomic_t InterruptPending = false;

/* All are freed after each input, as a memory context would be. */
static void *chunks[MAX_CHUNKS];
static int nchunks;

int
LLVMFuzzerTestOneInput(const char *bytes, size_t length)
{
	fuzz_one(bytes, (int) length, pnstrdup(bytes, length));
	while (nchunks > 0)
		free(chunks[--nchunks]);
	return 0;
}

void
property_failed(const char *property)
{
	fprintf(stderr, "this does not hold: %s\n", property);
	abort();
}

bool
matches(regex_t *regex, const char *pattern, const char *string)
{
	if (regex->re_nsub == 0)
		CHECK(regcomp(regex, psprintf("^(%s)$", pattern), REG_EXTENDED) == 0);
	return regexec(regex, string, 0, NULL, 0) == 0;
}

static void **
entry_of(const void *chunk)
{
	int at = nchunks - 1;

	while (at >= 0 && chunks[at] != chunk)
		at--;
	CHECK(at >= 0);
	return &chunks[at];
}

void *
palloc(Size size)
{
	CHECK(nchunks < MAX_CHUNKS);
	return chunks[nchunks++] = malloc(size);
}

void *
palloc0(Size size)
{
	return memset(palloc(size), 0, size);
}

void *
repalloc(void *pointer, Size size)
{
	void **entry = entry_of(pointer);

	return *entry = realloc(*entry, size);
}

void *
repalloc_huge(void *pointer, Size size)
{
	return repalloc(pointer, size);
}

void
pfree(void *pointer)
{
	void **entry = entry_of(pointer);

	free(*entry);
	*entry = chunks[--nchunks];
}

char *
pnstrdup(const char *in, Size len)
{
	len = strnlen(in, len);
	return memcpy(palloc0(len + 1), in, len);
}

char *
pstrdup(const char *in)
{
	return pnstrdup(in, strlen(in));
}

void
ProcessInterrupts(void)
{
}

/* The server's raises an error where this fails a check. */
uint64
hex_decode(const char *src, size_t len, char *dst)
{
	CHECK(len % 2 == 0);
	for (size_t i = 0; i < len; i += 2)
	{
		char pair[] = {src[i], src[i + 1], '\0'};

		CHECK(strspn(pair, "0123456789abcdefABCDEF") == 2);
		dst[i / 2] = (char) strtol(pair, NULL, 16);
	}
	return len / 2;
}

int
pg_lltoa(int64 value, char *a)
{
	return sprintf(a, INT64_FORMAT, value);
}
