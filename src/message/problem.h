/*
 * problem.h
 *	  Refusals that are ready to send, as the problem details of RFC 9457.
 */
#ifndef IDEM_PROBLEM_H
#define IDEM_PROBLEM_H

#include "nodes/pg_list.h"

#include "call/result.h"

/*
 * Clients branch on the code, so it never changes; docs/http.md lists each one.
 * The url is that of a page that explains the problem, or NULL.  The headers
 * are those to send beside the content type and the link.
 */
extern IdemResponse idem_problem(int status, const char *code, const char *detail, const char *url,
								 List *headers);

extern IdemResult idem_invalid(int status, const char *code, const char *detail, const char *url);
extern IdemResult idem_too_large(const char *url);
extern void idem_explain_in_progress(IdemResult *result, const char *detail, const char *url);

#endif
