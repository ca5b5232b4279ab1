/*
 * clock.h
 *	  Lengths of time, and waiting for another transaction without a lock.
 */
#ifndef IDEM_CLOCK_H
#define IDEM_CLOCK_H

#include "utils/timestamp.h"

/* Microseconds.  A day is 24 hours and a month 30 days, whatever the time zone. */
typedef int64 IdemDuration;

#define IDEM_UNSET ((IdemDuration) -1)

/* No duration is longer, so adding one to the present cannot overflow. */
#define IDEM_MAX_YEARS 1000
#define IDEM_MAX_SECONDS ((double) IDEM_MAX_YEARS * SECS_PER_YEAR)
#define IDEM_MAX_DURATION ((IdemDuration) IDEM_MAX_SECONDS * USECS_PER_SEC)

/* A moment that is NULL in SQL.  It is later than any other. */
#define IDEM_NEVER DT_NOEND

static inline IdemDuration
idem_seconds(double seconds)
{
	return (IdemDuration) (seconds * USECS_PER_SEC);
}

/* The state of a polling loop.  Start it as {.deadline = ...}. */
typedef struct IdemPoll
{
	TimestampTz deadline;
	int rounds;
} IdemPoll;

extern IdemDuration idem_duration_from_interval(const Interval *interval);
extern Interval *idem_duration_to_interval(IdemDuration duration);
extern bool idem_poll_pause(IdemPoll *poll);

#endif
