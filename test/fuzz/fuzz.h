/*
 * fuzz.h
 *	  What the fuzz targets share.
 */
#ifndef IDEM_FUZZ_H
#define IDEM_FUZZ_H

#include <regex.h>

/* Each target defines this.  Both arguments end where their allocations do. */
extern void fuzz_one(const char *bytes, int length, const char *string);

/* Does the whole string match?  The pattern is compiled into *regex, which starts as zeros. */
extern bool matches(regex_t *regex, const char *pattern, const char *string);

extern void property_failed(const char *property) __attribute__((noreturn));

#define CHECK(property) ((property) ? (void) 0 : property_failed(#property))

#endif
