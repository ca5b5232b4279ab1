/*
 * result.c
 *	  The idem_result row.
 */
#include "postgres.h"

#include "base/counters.h"
#include "call/result.h"
#include "call/returns.h"

StaticAssertDecl(IDEM_OUTCOME_COUNT <= IDEM_MAX_COUNTERS, "every outcome needs a counter");

const char *const idem_outcome_names[IDEM_OUTCOME_COUNT] = {
	[IDEM_NEW] = "new",
	[IDEM_REPLAY] = "replay",
	[IDEM_MISMATCH] = "mismatch",
	[IDEM_IN_PROGRESS] = "in_progress",
	[IDEM_RESUMED] = "resumed",
	[IDEM_ABSENT] = "absent",
	[IDEM_INVALID] = "invalid",
	[IDEM_UNKEYED] = "unkeyed",
	[IDEM_DUPLICATE] = "duplicate",
	[IDEM_HIT] = "hit",
	[IDEM_FILL] = "fill",
	[IDEM_STALE] = "stale",
	[IDEM_BUSY] = "busy",
	[IDEM_BYPASS] = "bypass",
	[IDEM_CURRENT] = "current",
	[IDEM_DEPRECATED] = "deprecated",
	[IDEM_GONE] = "gone",
	[IDEM_UNKNOWN] = "unknown",
	[IDEM_PURGED] = "purged",
};

/* A result whose other columns are NULL. */
IdemResult
idem_result(IdemOutcome outcome, const char *key, int status)
{
	return (IdemResult){
		.outcome = outcome,
		.key = key,
		.response.status = status,
		.created_at = IDEM_NEVER,
		.expires_at = IDEM_NEVER,
	};
}

/* For an answer that is not to a request, and so has no place in idem_stats(). */
Datum
idem_return_uncounted_result(FunctionCallInfo fcinfo, const IdemResult *result)
{
	const IdemResponse *response = &result->response;
	IdemField fields[] = {
		idem_text_field(idem_outcome_names[result->outcome]),
		idem_text_field(result->key),
		idem_field_if(response->status != IDEM_NO_STATUS, INT4OID, Int32GetDatum(response->status)),
		idem_pointer_field(JSONBOID, response->headers),
		idem_pointer_field(TEXTOID, response->body.text),
		idem_pointer_field(BYTEAOID, response->body.binary),
		idem_field_if(result->retry_after != 0, INT4OID, Int32GetDatum(result->retry_after)),
		idem_time_field(result->created_at),
		idem_time_field(result->expires_at),
		idem_field_if(result->token != 0, INT8OID, Int64GetDatum(result->token)),
		idem_field_if(result->attempt != 0, INT4OID, Int32GetDatum(result->attempt)),
		idem_pointer_field(JSONBOID, result->progress),
	};

	return idem_return_row(fcinfo, fields, lengthof(fields));
}

Datum
idem_return_result(FunctionCallInfo fcinfo, const IdemResult *result)
{
	idem_count(result->outcome, 1);
	return idem_return_uncounted_result(fcinfo, result);
}
