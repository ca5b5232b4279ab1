/*
 * key_header.c
 *	  Reading the Idempotency-Key header.
 *
 * The IETF draft makes it a Structured Field string (RFC 9651), and most clients
 * send it bare.  Either way a key is printable ASCII, because servers disagree
 * about what other bytes in a header mean.  A header that is sent twice reaches
 * us joined by a comma.  That is refused: read as one key, the joined text would
 * be a key never seen before, and a retry would be paid again.
 *
 * Functions here that return a string return NULL, or what to tell the client.
 */
#include "postgres.h"

#include "http/key_header.h"
#include "message/syntax.h"

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

static const char *const too_long =
	"The Idempotency-Key is longer than " CppAsString2(IDEM_MAX_NAME) " characters.";
static const char *const not_ascii = "The Idempotency-Key must be printable ASCII.";
static const char *const malformed = "The Idempotency-Key header is not a well-formed string.";
static const char *const repeated =
	"The Idempotency-Key header must hold one key. A key that has a comma must be quoted.";

static bool
is_printable(char c)
{
	return c >= ' ' && c <= '~';
}

/* Read a string from its opening quote, and leave *cursor after its closing one. */
static const char *
read_quoted_string(const char **cursor, char *key)
{
	const char *next = *cursor + 1;
	int length = 0;

	for (; *next != '"'; next++)
	{
		if (*next == '\0')
			return malformed;
		if (*next == '\\')
		{
			next++;
			if (*next != '"' && *next != '\\')
				return malformed;
		}
		if (!is_printable(*next))
			return not_ascii;
		if (length == IDEM_MAX_NAME)
			return too_long;
		key[length++] = *next;
	}
	key[length] = '\0';
	*cursor = next + 1;
	return NULL;
}

/* Pass over one ";name" or ";name=value".  The draft defines none, so they mean nothing. */
static bool
skip_parameter(const char **cursor)
{
	const char *next = *cursor + 1 + strspn(*cursor + 1, " ");
	char ignored[IDEM_MAX_NAME + 1];

	if (strspn(next, LOWER "*") == 0)
		return false;
	*cursor = next + strspn(next, LOWER DIGITS "_-.*");
	if (**cursor != '=')
		return true;

	next = ++*cursor;
	if (*next == '"')
		return read_quoted_string(cursor, ignored) == NULL;
	*cursor += strspn(next, LOWER UPPER DIGITS "!#$%&'*+-.^_`|~:/=?@");
	return *cursor != next;
}

static const char *
parse_quoted_key(const char *header, char *key)
{
	const char *problem = read_quoted_string(&header, key);

	if (problem)
		return problem;
	while (*header == ';')
		if (!skip_parameter(&header))
			return malformed;

	header += strspn(header, IDEM_BLANKS);
	if (*header == '\0')
		return NULL;
	return *header == ',' ? repeated : malformed;
}

static const char *
parse_bare_key(const char *header, char *key)
{
	int length = idem_trim(header).length;

	if (length > IDEM_MAX_NAME)
		return too_long;

	for (int i = 0; i < length; i++)
	{
		if (!is_printable(header[i]))
			return not_ascii;
		if (header[i] == '"')
			return malformed;
		if (header[i] == ',')
			return repeated;
	}
	strlcpy(key, header, length + 1);
	return NULL;
}

const char *
idem_key_header_parse(const char *header, char key[IDEM_MAX_NAME + 1])
{
	const char *start = header + strspn(header, IDEM_BLANKS);
	const char *problem = *start == '"' ? parse_quoted_key(start, key) : parse_bare_key(start, key);

	return problem == NULL && key[0] == '\0' ? "The Idempotency-Key is empty." : problem;
}
