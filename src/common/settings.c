/*
 * settings.c
 *	  The idempotency.* settings.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "common/clock.h"
#include "common/settings.h"

#define MEGABYTE (1024 * 1024)

double idem_ttl = SECS_PER_DAY;
double idem_event_ttl = 35.0 * SECS_PER_DAY;
double idem_purge_interval = 60;
double idem_cache_max_ttl = 7.0 * SECS_PER_DAY;
double idem_usage_retention = 400.0 * SECS_PER_DAY;
int idem_purge_batch_size = 1000;
int idem_max_payload_size = 64 * MEGABYTE;
int idem_max_open_reservations = 1000;

void
idem_settings_init(void)
{
	DefineCustomRealVariable("idempotency.ttl", "Life of a completed request key.", NULL, &idem_ttl,
							 idem_ttl, 0.001, IDEM_MAX_SECONDS, PGC_USERSET, GUC_UNIT_S, NULL, NULL,
							 NULL);

	DefineCustomRealVariable("idempotency.event_ttl", "Life of an event or message id.", NULL,
							 &idem_event_ttl, idem_event_ttl, 0.001, IDEM_MAX_SECONDS, PGC_USERSET,
							 GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomRealVariable("idempotency.purge_interval", "Time between automatic purges.",
							 "0 turns automatic purging off.", &idem_purge_interval,
							 idem_purge_interval, 0, IDEM_MAX_SECONDS, PGC_SIGHUP, GUC_UNIT_S, NULL,
							 NULL, NULL);

	DefineCustomRealVariable(
		"idempotency.cache_max_ttl", "Longest life of a cache entry.",
		"Invalidation records are kept until the entries that predate them are gone.",
		&idem_cache_max_ttl, idem_cache_max_ttl, 0.001, IDEM_MAX_SECONDS, PGC_SUSET, GUC_UNIT_S,
		NULL, NULL, NULL);

	DefineCustomRealVariable("idempotency.usage_retention",
							 "Time for which a day's API usage is kept.", NULL,
							 &idem_usage_retention, idem_usage_retention, 0, IDEM_MAX_SECONDS,
							 PGC_SUSET, GUC_UNIT_S, NULL, NULL, NULL);

	/* A batch must end well within the 5 s for which DROP DATABASE waits. */
	DefineCustomIntVariable(
		"idempotency.purge_batch_size", "Rows that one purge transaction deletes.", NULL,
		&idem_purge_batch_size, idem_purge_batch_size, 1, 100000, PGC_SIGHUP, 0, NULL, NULL, NULL);

	/* A request's canonical form, under twice its size, must fit in one allocation. */
	DefineCustomIntVariable("idempotency.max_payload_size",
							"Size of the largest request or response.", NULL,
							&idem_max_payload_size, idem_max_payload_size, 1, 512 * MEGABYTE,
							PGC_USERSET, GUC_UNIT_BYTE, NULL, NULL, NULL);

	DefineCustomIntVariable(
		"idempotency.max_open_reservations", "Reservations that one transaction may have open.",
		"Each takes an entry of the shared lock table.", &idem_max_open_reservations,
		idem_max_open_reservations, 1, 100000, PGC_USERSET, 0, NULL, NULL, NULL);
}
