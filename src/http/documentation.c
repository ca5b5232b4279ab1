/*
 * documentation.c
 *	  The page to which the refusals of idem_http_reserve() link.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "http/documentation.h"
#include "message/syntax.h"

static char *documentation_url;

/* The URL is copied into a Link header, which a line break or a ">" would let it leave. */
static bool
check_documentation_url(char **url, void **extra, GucSource source)
{
	if (**url == '\0' || (strlen(*url) <= IDEM_MAX_URI && idem_is_uri(*url)))
		return true;

	GUC_check_errdetail("It must be a URI of at most %d bytes.", IDEM_MAX_URI);
	GUC_check_errhint("Give the address alone, without angle brackets, and percent-encode "
					  "spaces and characters that are not ASCII.");
	return false;
}

const char *
idem_documentation_url(void)
{
	return documentation_url[0] != '\0' ? documentation_url : NULL;
}

void
idem_documentation_init(void)
{
	DefineCustomStringVariable("idempotency.documentation_url",
							   "Page that explains an API's use of Idempotency-Key.",
							   "The refusals of idem_http_reserve() link to it.",
							   &documentation_url,
							   "",
							   PGC_USERSET,
							   0,
							   check_documentation_url,
							   NULL,
							   NULL);
}
