/*
 * clock.c
 *	  Lengths of time, and waiting for another transaction without a lock.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "base/clock.h"

/* Pauses double from 1 ms up to 2^this. */
#define MAX_DOUBLINGS 4

/* The result may be negative or past IDEM_MAX_DURATION, but has not overflowed. */
IdemDuration
idem_duration_from_interval(const Interval *interval)
{
	int64 days = (int64) interval->month * DAYS_PER_MONTH + interval->day;
	double seconds = (double) days * SECS_PER_DAY + (double) interval->time / USECS_PER_SEC;

	if (fabs(seconds) > 2 * IDEM_MAX_SECONDS)
		return seconds < 0 ? PG_INT64_MIN : PG_INT64_MAX;

	/* The parts may be huge and of opposite signs; the sum is known to fit. */
	return (IdemDuration) ((uint64) days * USECS_PER_DAY + (uint64) interval->time);
}

Interval *
idem_duration_to_interval(IdemDuration duration)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = duration;
	return interval;
}

/*
 * Sleep a little, or return false if the deadline has passed.
 *
 * A wait on a lock can only time out by raising an error, and surviving that
 * takes a subtransaction.  So bounded waits poll.
 */
bool
idem_poll_pause(IdemPoll *poll)
{
	long pause = 1L << poll->rounds;
	TimestampTz now = GetCurrentTimestamp();

	if (now >= poll->deadline)
		return false;
	if (poll->deadline < TimestampTzPlusMilliseconds(now, pause))
		pause = TimestampDifferenceMilliseconds(now, poll->deadline);
	poll->rounds = Min(poll->rounds + 1, MAX_DOUBLINGS);

	(void) WaitLatch(MyLatch,
					 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 pause,
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	return true;
}
