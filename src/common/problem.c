/*
 * problem.c
 *	  Refusals that are ready to send, as the problem details of RFC 9457.
 */
#include "postgres.h"

#include "common/errors.h"
#include "common/headers.h"
#include "common/problem.h"

/* A problem of type about:blank has the phrase of its status as its title. */
static const char *
title_of(int status)
{
	switch (status)
	{
		case 400:
			return "Bad Request";
		case 404:
			return "Not Found";
		case 409:
			return "Conflict";
		case 410:
			return "Gone";
		case 422:
			return "Unprocessable Content";
		default:
			elog(ERROR, "status %d has no title", status);
	}
}

IdemResponse
idem_problem(int status, const char *detail, List *headers)
{
	return (IdemResponse){
		.status = status,
		.headers = idem_headers_build(
			idem_headers_add(headers, "content-type", "application/problem+json")),
		.body.text = cstring_to_text(psprintf(
			"{\"type\": \"about:blank\", \"title\": \"%s\", \"status\": %d, \"detail\": %s}",
			title_of(status), status, idem_quote(detail))),
	};
}

IdemResult
idem_invalid(const char *detail)
{
	IdemResult result = idem_result(IDEM_INVALID, NULL, 400);

	result.response = idem_problem(400, detail, NIL);
	return result;
}

void
idem_explain_in_progress(IdemResult *result, const char *detail)
{
	List *headers = idem_headers_add(NIL, "retry-after", psprintf("%d", result->retry_after));

	result->response = idem_problem(result->response.status, detail, headers);
}
