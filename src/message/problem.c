/*
 * problem.c
 *	  Refusals that are ready to send, as the problem details of RFC 9457.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/errors.h"
#include "base/settings.h"
#include "message/headers.h"
#include "message/problem.h"

/* A problem's title is the phrase of its status, as RFC 9457 asks for the type about:blank. */
static const char *
status_phrase(int status)
{
	switch (status)
	{
		case 400:
			return "Bad Request";
		case 401:
			return "Unauthorized";
		case 404:
			return "Not Found";
		case 409:
			return "Conflict";
		case 410:
			return "Gone";
		case 413:
			return "Content Too Large";
		case 422:
			return "Unprocessable Content";
		default:
			elog(ERROR, "status %d has no title", status);
	}
}

IdemResponse
idem_problem(int status, const char *code, const char *detail, const char *url, List *headers)
{
	headers = idem_headers_add(headers, "content-type", "application/problem+json");
	if (url)
		headers = idem_headers_add(headers, "link", psprintf("<%s>; rel=\"describedby\"", url));

	return (IdemResponse){
		.status = status,
		.headers = idem_headers_build(headers),
		.body.text =
			cstring_to_text(psprintf("{\"type\": %s, \"title\": \"%s\", \"status\": %d, \"detail\": %s, \"code\": \"%s\"}",
									 idem_quote(url ? url : "about:blank"),
									 status_phrase(status),
									 status,
									 idem_quote(detail),
									 code)),
	};
}

IdemResult
idem_invalid(int status, const char *code, const char *detail, const char *url)
{
	IdemResult result = idem_result(IDEM_INVALID, NULL, status);

	result.response = idem_problem(status, code, detail, url, NIL);
	return result;
}

IdemResult
idem_too_large(const char *url)
{
	return idem_invalid(413,
						"too_large",
						psprintf("The body is larger than %d bytes.", idem_max_payload_size),
						url);
}

void
idem_explain_in_progress(IdemResult *result, const char *detail, const char *url)
{
	List *headers = idem_headers_add(NIL, "retry-after", psprintf("%d", result->retry_after));

	result->response = idem_problem(result->response.status, "in_progress", detail, url, headers);
}
