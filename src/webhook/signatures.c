/*
 * signatures.c
 *	  Reading a webhook's signature header.
 *
 * One grammar serves every provider.  Commas or blanks separate the items.  An
 * item whose label we do not know belongs to another scheme, and is skipped.
 */
#include "postgres.h"

#include "message/syntax.h"
#include "webhook/signatures.h"

#define SEPARATORS IDEM_BLANKS ","

/* Read up to one of the given characters, and pass the blanks that follow. */
static IdemBytes
read_signature_word(const char **cursor, const char *endings)
{
	IdemBytes word = {*cursor, (int) strcspn(*cursor, endings)};

	*cursor += word.length;
	*cursor += strspn(*cursor, IDEM_BLANKS);
	return word;
}

static bool
is_label(IdemBytes word, const char *label)
{
	return label != NULL && word.length == (int) strlen(label) &&
		   pg_strncasecmp(word.data, label, word.length) == 0;
}

const char *
idem_signatures_parse(const IdemSignatureSyntax *syntax, const char *header, IdemSignatures *found)
{
	while (*(header += strspn(header, SEPARATORS)) != '\0')
	{
		IdemBytes label = {0};
		IdemBytes value;

		if (syntax->delimiter)
		{
			label = read_signature_word(&header,
										syntax->delimiter == '=' ? SEPARATORS "=" : SEPARATORS);
			if (*header != syntax->delimiter)
				continue;
			header += 1 + strspn(header + 1, IDEM_BLANKS);
		}
		value = read_signature_word(&header, SEPARATORS);

		if (!syntax->delimiter || is_label(label, syntax->signature_label))
		{
			if (found->count == IDEM_MAX_SIGNATURES)
				return "There are more than " CppAsString2(IDEM_MAX_SIGNATURES) " signatures.";
			found->signatures[found->count++] = value;
		}
		else if (is_label(label, syntax->timestamp_label))
		{
			if (found->timestamp.data &&
				(found->timestamp.length != value.length ||
				 memcmp(found->timestamp.data, value.data, value.length) != 0))
				return "The signature header has two different timestamps.";
			found->timestamp = value;
		}
	}
	return NULL;
}
