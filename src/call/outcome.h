/*
 * outcome.h
 *	  Every answer that the extension gives, which is also what idem_stats() counts.
 */
#ifndef IDEM_OUTCOME_H
#define IDEM_OUTCOME_H

typedef enum IdemOutcome
{
	/* keys and leases */
	IDEM_NEW,
	IDEM_REPLAY,
	IDEM_MISMATCH,
	IDEM_IN_PROGRESS,
	IDEM_RESUMED,
	IDEM_ABSENT,

	/* HTTP and webhooks */
	IDEM_INVALID,
	IDEM_UNKEYED,
	IDEM_DUPLICATE,

	/* the cache */
	IDEM_HIT,
	IDEM_FILL,
	IDEM_STALE,
	IDEM_BUSY,
	IDEM_BYPASS,

	/* API versions */
	IDEM_CURRENT,
	IDEM_DEPRECATED,
	IDEM_GONE,
	IDEM_UNKNOWN,

	/* not an answer, but counted beside them */
	IDEM_PURGED,

	IDEM_OUTCOME_COUNT
} IdemOutcome;

extern const char *const idem_outcome_names[IDEM_OUTCOME_COUNT];

#endif
