/*
 * etag.c
 *	  Fuzz If-Match and If-None-Match against the grammar of RFC 9110.
 */
#include "http/etag.c" /* NOLINT(bugprone-suspicious-include): its parser is static */

#include "fuzz.h"

#define OURS "\"a,b\""
#define ECHOED "\"a,b(-gzip|-br|-zstd|-deflate)?\""

#define GAP "[" IDEM_BLANKS "]*"
#define TAG "(W/)?\"[!#-~\x80-\xff]*\""
#define ITEM GAP "(" TAG GAP ")?"
#define LIST ITEM "(," ITEM ")*"

void
fuzz_one(const char *bytes, int length, const char *string)
{
	static regex_t star_regex, list_regex, strong_regex, weak_regex;
	bool star = matches(&star_regex, GAP "\\*" GAP, string);
	bool list = matches(&list_regex, LIST, string);
	bool strong =
		star || matches(&strong_regex, "(" LIST ",)?" GAP ECHOED GAP "(," LIST ")?", string);
	bool weak =
		star || matches(&weak_regex, "(" LIST ",)?" GAP "(W/)?" ECHOED GAP "(," LIST ")?", string);

	CHECK(evaluate_preconditions("GET", OURS, string, NULL) == (weak ? NOT_MODIFIED : GO_ON));
	CHECK(evaluate_preconditions("PUT", OURS, string, NULL) ==
		  (list && !weak ? GO_ON : PRECONDITION_FAILED));
	CHECK(evaluate_preconditions("PUT", NULL, string, NULL) ==
		  (list || star ? GO_ON : PRECONDITION_FAILED));
	CHECK(evaluate_preconditions("PUT", OURS, NULL, string) ==
		  (strong ? GO_ON : PRECONDITION_FAILED));
	CHECK(evaluate_preconditions("PUT", "W/" OURS, NULL, string) ==
		  (star ? GO_ON : PRECONDITION_FAILED));
	CHECK(evaluate_preconditions("PUT", NULL, NULL, string) == PRECONDITION_FAILED);
	CHECK(evaluate_preconditions("GET", NULL, string, string) == GO_ON);
	CHECK(evaluate_preconditions("DELETE", NULL, string, string) == GO_ON);
}
