/*
 * canonical_scalar.c
 *	  The canonical forms of JSON's strings and numbers: see docs/fingerprint.md.
 *
 * The server's own conversions will not do.  Its lexer unescapes into the
 * database's encoding, and numeric has a limited range.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "fingerprint/canonical.h"

/* The length of \uXXXX. */
#define UNICODE_ESCAPE 6

/* An exponent of this many digits fits in an int64, with room for any shift. */
#define SHORT_EXPONENT 18

static pg_wchar
code_unit(const char *escape)
{
	unsigned char bytes[2];

	hex_decode(escape + 2, 4, (char *) bytes);
	return bytes[0] << 8 | bytes[1];
}

/* Write the character for one escape, and return what follows it, or NULL if it has none. */
static const char *
append_unescaped(const char *escape, StringInfo form)
{
	static const char written[] = "\"\\/bfnrt";
	static const char meant[] = "\"\\/\b\f\n\r\t";
	unsigned char utf8[MAX_MULTIBYTE_CHAR_LEN];
	pg_wchar code;

	if (escape[1] != 'u')
	{
		appendStringInfoCharMacro(form, meant[strchr(written, escape[1]) - written]);
		return escape + 2;
	}

	code = code_unit(escape);
	escape += UNICODE_ESCAPE;
	if (is_utf16_surrogate_first(code))
	{
		/* There is at least the closing quote to look at, and a backslash has its sequel. */
		if (escape[0] != '\\' || escape[1] != 'u' || !is_utf16_surrogate_second(code_unit(escape)))
			return NULL;
		code = surrogate_pair_to_codepoint(code, code_unit(escape));
		escape += UNICODE_ESCAPE;
	}
	else if (code == 0 || is_utf16_surrogate_second(code))
		return NULL;

	unicode_to_utf8(code, utf8);
	appendBinaryStringInfo(form, (char *) utf8, pg_utf_mblen(utf8));
	return escape;
}

/* A quote, the characters in UTF-8, and a zero byte.  Fails on \u0000 or half a surrogate pair. */
bool
idem_canonical_string(const char *start, const char *end, StringInfo form)
{
	const char *closing = end - 1;
	const char *escape;

	while ((escape = memchr(start, '\\', closing - start)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		appendBinaryStringInfo(form, start, (int) (escape - start));
		start = append_unescaped(escape, form);
		if (start == NULL)
			return false;
	}
	appendBinaryStringInfo(form, start, (int) (closing - start));
	appendStringInfoCharMacro(form, '\0');
	return true;
}

/* Write the sum of a long run of digits and a far smaller number. */
static void
append_long_sum(const char *digits, int count, int64 carry, StringInfo form)
{
	char *sum = palloc(count + 1);
	int zeros = 0;

	for (int i = count; i >= 0; i--)
	{
		int64 column = carry + (i > 0 ? digits[i - 1] - '0' : 0);
		int64 digit = (column % 10 + 10) % 10;

		sum[i] = (char) ('0' + digit);
		carry = (column - digit) / 10;
	}
	while (sum[zeros] == '0')
		zeros++;
	appendBinaryStringInfo(form, sum + zeros, count + 1 - zeros);
	pfree(sum);
}

/* Write the exponent that was given, which may be empty, plus a shift.  Zero is left out. */
static void
append_exponent(const char *start, const char *end, int64 shift, StringInfo form)
{
	bool negative = false;
	int64 exponent = 0;
	char digits[MAXINT8LEN + 1];

	for (; start < end && (*start < '1' || *start > '9'); start++)
		negative |= *start == '-';

	if (end - start > SHORT_EXPONENT)
	{
		appendStringInfoString(form, negative ? "e-" : "e");
		append_long_sum(start, (int) (end - start), negative ? -shift : shift, form);
		return;
	}

	for (; start < end; start++)
		exponent = exponent * 10 + (*start - '0');
	exponent = (negative ? -exponent : exponent) + shift;
	if (exponent != 0)
	{
		appendStringInfoCharMacro(form, 'e');
		appendBinaryStringInfo(form, digits, pg_lltoa(exponent, digits));
	}
}

/* '#', the sign, the digits with no zero at either end, the power of ten, and a zero byte. */
void
idem_canonical_number(const char *start, const char *end, StringInfo form)
{
	const char *first = NULL; /* the first and last digits that are not zero */
	const char *last = NULL;
	const char *point = NULL;
	const char *at;

	for (at = start; at < end && *at != 'e' && *at != 'E'; at++)
	{
		if (*at == '.')
			point = at;
		else if (*at != '0' && *at != '-')
		{
			first = first ? first : at;
			last = at;
		}
	}
	point = point ? point : at;

	appendStringInfoCharMacro(form, '#');
	if (first == NULL)
		appendStringInfoCharMacro(form, '0');
	else
	{
		if (*start == '-')
			appendStringInfoCharMacro(form, '-');
		for (; first <= last; first++)
			if (first != point)
				appendStringInfoCharMacro(form, *first);
		append_exponent(at, end, last < point ? point - last - 1 : point - last, form);
	}
	appendStringInfoCharMacro(form, '\0');
}
