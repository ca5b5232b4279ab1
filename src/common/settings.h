/*
 * settings.h
 *	  The idempotency.* settings.
 */
#ifndef IDEM_SETTINGS_H
#define IDEM_SETTINGS_H

/* Times are in seconds, and real so that '500ms' is not rounded to nothing. */
extern double idem_ttl;
extern double idem_event_ttl;
extern double idem_purge_interval;
extern double idem_cache_max_ttl;
extern double idem_usage_retention;
extern int idem_purge_batch_size;
extern int idem_max_payload_size;
extern int idem_max_open_reservations;

extern void idem_settings_init(void);

#endif
