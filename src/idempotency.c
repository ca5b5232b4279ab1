/*
 * idempotency.c
 *	  Loading the library.
 */
#include "postgres.h"

#include "fmgr.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/settings.h"
#include "cache/cache.h"
#include "citus/citus.h"
#include "http/documentation.h"
#include "keys/keys.h"
#include "purge/purge.h"
#include "versions/usage.h"
#include "webhook/providers.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	idem_settings_init();
	idem_documentation_init();
	MarkGUCPrefixReserved("idempotency");
	idem_counters_init();
	idem_keys_init();
	idem_citus_init();
	idem_providers_init();
	idem_cache_init();
	idem_usage_init();
	idem_purge_init();
}
