/*
 * usage.h
 *	  Counting requests by version, client and day.
 */
#ifndef IDEM_USAGE_H
#define IDEM_USAGE_H

#include "datatype/timestamp.h"

extern void idem_usage_init(void);
extern void idem_usage_count(const char *version, const char *client, TimestampTz now);

#endif
