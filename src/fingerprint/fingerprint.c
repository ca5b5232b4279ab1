/*
 * fingerprint.c
 *	  The two digests that are stored formats: fingerprints and downstream keys.
 *
 * docs/fingerprint.md defines both, and sql/fingerprint.sql freezes them.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/uuid.h"

#include "base/digest.h"
#include "call/args.h"
#include "call/payload.h"
#include "call/returns.h"
#include "fingerprint/canonical.h"
#include "fingerprint/fingerprint.h"

PG_FUNCTION_INFO_V1(idem_fingerprint);
PG_FUNCTION_INFO_V1(idem_downstream_key);
PG_FUNCTION_INFO_V1(idem_downstream_key_of_request);

bytea *
idem_fingerprint_of(IdemBytes request, const char *operation)
{
	IdemBytes operation_utf8 = idem_utf8(operation);
	bytea *fingerprint = palloc(VARHDRSZ + IDEM_DIGEST_LENGTH);
	StringInfoData form;
	IdemDigest digest;
	bool is_json;

	idem_check_size(strlen(operation), "operation");
	initStringInfo(&form);
	is_json = idem_canonical_json(request, &form);
	if (is_json)
		request = (IdemBytes){form.data, form.len};

	idem_digest_begin("idem-fp1");
	idem_digest_add_framed(operation_utf8);
	idem_digest_add(is_json ? "J" : "B", 1);
	idem_digest_add(request.data, request.length);
	digest = idem_digest_end();
	pfree(form.data);

	SET_VARSIZE(fingerprint, VARHDRSZ + IDEM_DIGEST_LENGTH);
	memcpy(VARDATA(fingerprint), digest.bytes, IDEM_DIGEST_LENGTH);
	return fingerprint;
}

Datum
idem_fingerprint(PG_FUNCTION_ARGS)
{
	IdemBytes request = idem_payload_bytes(idem_arg_payload(fcinfo, 0, "request"));
	bytea *fingerprint = idem_fingerprint_of(request, idem_arg_text_or(fcinfo, 1, ""));

	return idem_return(fcinfo, idem_pointer_field(BYTEAOID, fingerprint));
}

/* An earlier result of idem_fingerprint(), or NULL.  Anything else would match no request. */
bytea *
idem_arg_fingerprint(FunctionCallInfo fcinfo, int n)
{
	Datum value;
	Size length;

	if (!idem_arg(fcinfo, n, BYTEAOID, &value))
		return NULL;
	length = toast_raw_datum_size(value) - VARHDRSZ;
	if (length != IDEM_DIGEST_LENGTH)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("fingerprint must be %d bytes, not %zu", IDEM_DIGEST_LENGTH, length),
				errhint("Pass the result of idem_fingerprint(). If you keep it as hex, use decode(..., 'hex')."));
	return DatumGetByteaPP(value);
}

/* The downstream key of the first three arguments and, if there is one, a fingerprint. */
static Datum
return_downstream_key(FunctionCallInfo fcinfo, bytea *fingerprint)
{
	IdemBytes scope = idem_utf8(idem_arg_name(fcinfo, 0, "scope"));
	IdemBytes key = idem_utf8(idem_arg_name(fcinfo, 1, "key"));
	IdemBytes step = idem_utf8(idem_arg_text_or(fcinfo, 2, ""));
	pg_uuid_t *uuid = palloc(sizeof(pg_uuid_t));
	IdemDigest digest;

	idem_digest_begin(fingerprint ? "idem-dk2" : "idem-dk1");
	idem_digest_add_framed(scope);
	idem_digest_add_framed(key);
	idem_digest_add_framed(step);
	if (fingerprint)
		idem_digest_add_framed(idem_payload_bytes((IdemPayload){.binary = fingerprint}));
	digest = idem_digest_end();

	/* Version 8 of RFC 9562, the one for a UUID made in a way of one's own. */
	memcpy(uuid->data, digest.bytes, UUID_LEN);
	uuid->data[6] = (uuid->data[6] & 0x0f) | 0x80;
	uuid->data[8] = (uuid->data[8] & 0x3f) | 0x80;
	return idem_return(fcinfo, idem_pointer_field(UUIDOID, uuid));
}

Datum
idem_downstream_key(PG_FUNCTION_ARGS)
{
	return return_downstream_key(fcinfo, NULL);
}

Datum
idem_downstream_key_of_request(PG_FUNCTION_ARGS)
{
	(void) idem_arg_required(fcinfo, 3, BYTEAOID, "fingerprint");
	return return_downstream_key(fcinfo, idem_arg_fingerprint(fcinfo, 3));
}
