/*
 * result.h
 *	  The idem_result row.
 */
#ifndef IDEM_RESULT_H
#define IDEM_RESULT_H

#include "utils/jsonb.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "call/outcome.h"

#define IDEM_NO_STATUS (-1)
#define IDEM_MAX_STATUS 999

typedef struct IdemResponse
{
	int status; /* or IDEM_NO_STATUS, which tells the caller to do the work */
	Jsonb *headers;
	IdemPayload body;
} IdemResponse;

/* Null pointers, zeros and IDEM_NEVER are returned as NULL. */
typedef struct IdemResult
{
	IdemOutcome outcome;
	const char *key;
	IdemResponse response;
	int retry_after;
	TimestampTz created_at;
	TimestampTz expires_at;
	int64 token;
	int attempt;
	Jsonb *progress;
} IdemResult;

extern IdemResult idem_result(IdemOutcome outcome, const char *key, int status);
extern Datum idem_return_result(FunctionCallInfo fcinfo, const IdemResult *result);
extern Datum idem_return_uncounted_result(FunctionCallInfo fcinfo, const IdemResult *result);

#endif
