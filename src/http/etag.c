/*
 * etag.c
 *	  Entity tags, and the conditional requests of RFC 9110 that compare them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/digest.h"
#include "call/args.h"
#include "call/payload.h"
#include "call/returns.h"
#include "http/etag.h"
#include "message/syntax.h"

PG_FUNCTION_INFO_V1(idem_etag);
PG_FUNCTION_INFO_V1(idem_http_precondition);

/* How much of the content's digest makes its tag. */
#define ETAG_BYTES 16

#define GO_ON 0
#define NOT_MODIFIED 304
#define PRECONDITION_FAILED 412

typedef struct EntityTag
{
	bool weak;
	const char *opaque; /* between the quotes */
	Size length;
} EntityTag;

typedef enum Match
{
	MATCH,
	NO_MATCH,
	MALFORMED
} Match;

/* NULL content has no tag, as a resource that does not exist has none. */
const char *
idem_etag_of(IdemPayload content, bool weak)
{
	IdemBytes bytes = idem_payload_bytes(content);
	char hex[2 * ETAG_BYTES + 1] = {0};
	IdemDigest digest;

	if (content.text == NULL && content.binary == NULL)
		return NULL;

	idem_digest_begin("");
	idem_digest_add(bytes.data, bytes.length);
	digest = idem_digest_end();
	hex_encode((const char *) digest.bytes, ETAG_BYTES, hex);
	return psprintf("%s\"%s\"", weak ? "W/" : "", hex);
}

/* Read one tag and return what follows it, or NULL if there is no tag here. */
static const char *
parse_etag(const char *at, EntityTag *tag)
{
	tag->weak = strncmp(at, "W/", 2) == 0;
	if (tag->weak)
		at += 2;
	if (*at++ != '"')
		return NULL;

	/* There are no escapes, and a comma is a character like any other. */
	for (tag->opaque = at; *at != '"'; at++)
		if ((unsigned char) *at <= ' ' || *at == '\x7f')
			return NULL;
	tag->length = at - tag->opaque;
	return at + 1;
}

/* An argument that is one entity tag, or NULL.  The program made it, so a bad one is an error. */
const char *
idem_arg_etag(FunctionCallInfo fcinfo, int n)
{
	const char *etag = idem_arg_text_or(fcinfo, n, NULL);
	EntityTag tag;
	const char *rest = etag ? parse_etag(etag, &tag) : "";

	if (rest == NULL || *rest != '\0')
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("etag is not a valid entity tag"),
				errhint("Pass the result of idem_etag(), or text without spaces in double quotes, "
						"such as '\"v7\"' or 'W/\"v7\"'."));
	return etag;
}

/*
 * Is the client's tag ours, weak or not?  A web server that compresses a response
 * may append the content coding to its tag, as Apache does, and the
 * client then sends "abc-gzip" for our "abc".
 */
static bool
is_same_etag(const EntityTag *theirs, const EntityTag *ours)
{
	static const char *const suffixes[] = {"", "-gzip", "-br", "-zstd", "-deflate"};

	for (int i = 0; i < (int) lengthof(suffixes); i++)
		if (theirs->length == ours->length + strlen(suffixes[i]) &&
			memcmp(theirs->opaque, ours->opaque, ours->length) == 0 &&
			memcmp(theirs->opaque + ours->length, suffixes[i], strlen(suffixes[i])) == 0)
			return true;
	return false;
}

/* Compare a client's "*" or list of tags with the current tag, if the resource has one. */
static Match
match_etag_list(const char *header, const char *etag, bool strong)
{
	const char *at = header + strspn(header, IDEM_BLANKS);
	EntityTag current = {0};
	Match match = NO_MATCH;

	if (*at == '*' && at[1 + strspn(at + 1, IDEM_BLANKS)] == '\0')
		return etag ? MATCH : NO_MATCH;
	if (etag)
		(void) parse_etag(etag, &current);

	/* A list may have empty elements.  A match counts only if the rest is well formed too. */
	while (*(at += strspn(at, IDEM_BLANKS ",")) != '\0')
	{
		EntityTag tag;

		CHECK_FOR_INTERRUPTS();
		at = parse_etag(at, &tag);
		if (at == NULL)
			return MALFORMED;
		at += strspn(at, IDEM_BLANKS);
		if (*at != ',' && *at != '\0')
			return MALFORMED;

		if (current.opaque && !(strong && (tag.weak || current.weak)) &&
			is_same_etag(&tag, &current))
			match = MATCH;
	}
	return match;
}

/*
 * Evaluate the two headers in the order of RFC 9110, section 13.2.2.  The method
 * is in upper case.  A malformed header is taken the safe way: it never lets a
 * write through, and never gives a 304.
 */
static int
evaluate_preconditions(const char *method, const char *etag, const char *if_none_match,
					   const char *if_match)
{
	bool reads =
		strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 || strcmp(method, "QUERY") == 0;
	Match none_match = if_none_match ? match_etag_list(if_none_match, etag, false) : NO_MATCH;

	/* These methods select no representation, so their conditions are ignored (13.2.1). */
	if (strcmp(method, "OPTIONS") == 0 || strcmp(method, "TRACE") == 0 ||
		strcmp(method, "CONNECT") == 0)
		return GO_ON;

	/* So are those of a request that gets 404 anyway.  Other methods may create the resource. */
	if (etag == NULL && (reads || strcmp(method, "DELETE") == 0))
		return GO_ON;

	if (if_match && match_etag_list(if_match, etag, true) != MATCH)
		return PRECONDITION_FAILED;
	if (reads)
		return none_match == MATCH ? NOT_MODIFIED : GO_ON;
	return none_match == NO_MATCH ? GO_ON : PRECONDITION_FAILED;
}

Datum
idem_etag(PG_FUNCTION_ARGS)
{
	IdemPayload content = idem_arg_payload(fcinfo, 0, "content");
	bool weak = idem_arg_bool_or(fcinfo, 1, false);

	return idem_return(fcinfo, idem_text_field(idem_etag_of(content, weak)));
}

Datum
idem_http_precondition(PG_FUNCTION_ARGS)
{
	const char *method = idem_arg_method(fcinfo, 0);
	const char *etag = idem_arg_etag(fcinfo, 1);
	int status = evaluate_preconditions(method,
										etag,
										idem_arg_text_or(fcinfo, 2, NULL),
										idem_arg_text_or(fcinfo, 3, NULL));

	return idem_return(fcinfo, idem_field_if(status != GO_ON, INT4OID, Int32GetDatum(status)));
}
