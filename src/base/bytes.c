/*
 * bytes.c
 *	  Text and bytes, as they are stored and as they are hashed.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "base/bytes.h"
#include "base/compat.h"

/* A stored payload must be fetched while its table is still locked. */
IdemPayload
idem_payload_detoast(IdemPayload payload)
{
	if (payload.text)
		payload.text = pg_detoast_datum_packed(payload.text);
	if (payload.binary)
		payload.binary = pg_detoast_datum_packed(payload.binary);
	return payload;
}

static IdemBytes
server_text_to_utf8(const char *data, int length)
{
	const char *converted;

	/* SQL_ASCII declares no encoding: its text is the bytes that the client sent. */
	if (GetDatabaseEncoding() == PG_SQL_ASCII)
		return (IdemBytes){data, length};

	converted = pg_server_to_any(data, length, PG_UTF8);
	return (IdemBytes){converted, converted == data ? length : (int) strlen(converted)};
}

IdemBytes
idem_utf8(const char *string)
{
	return server_text_to_utf8(string, (int) strlen(string));
}

/* What is hashed or signed: bytes as they are, text as UTF-8, and nothing for NULL. */
IdemBytes
idem_payload_bytes(IdemPayload payload)
{
	if (payload.binary)
		return (IdemBytes){VARDATA_ANY(payload.binary), VARSIZE_ANY_EXHDR(payload.binary)};
	if (payload.text)
		return server_text_to_utf8(VARDATA_ANY(payload.text), VARSIZE_ANY_EXHDR(payload.text));
	return (IdemBytes){"", 0};
}
