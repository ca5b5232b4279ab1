/*
 * api.c
 *	  The SQL functions for webhooks.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "common/base64.h"

#include "common/args.h"
#include "common/headers.h"
#include "common/privileges.h"
#include "common/problem.h"
#include "common/settings.h"
#include "keys/keys.h"
#include "webhook/delivery.h"

PG_FUNCTION_INFO_V1(idem_webhook_verify);
PG_FUNCTION_INFO_V1(idem_webhook_receive);

#define SECRET_PREFIX "whsec_"

static IdemBytes
decode_secret(char *secret)
{
	char *rest;
	char *word = strtok_r(secret, IDEM_BLANKS, &rest);
	IdemBytes key = {NULL, -1};

	if (word && strtok_r(NULL, IDEM_BLANKS, &rest) == NULL)
	{
		char *padded;

		if (strncmp(word, SECRET_PREFIX, strlen(SECRET_PREFIX)) == 0)
			word += strlen(SECRET_PREFIX);
		padded = psprintf("%s%.*s", word, (int) (-strlen(word) % 4), "===");
		key.data = word;
		key.length = pg_b64_decode(padded, (int) strlen(padded), (void *) word, (int) strlen(word));
	}
	if (key.length < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("a secret is not base64"),
				errhint("Pass the secret as the provider shows it: \"" SECRET_PREFIX
						"\" and then base64."));
	return key;
}

static IdemSecrets
arg_secrets(FunctionCallInfo fcinfo, int n, const IdemProvider *provider)
{
	IdemSecrets secrets;
	char **texts = idem_arg_text_array(fcinfo, n, "secrets", &secrets.count);
	bool empty = secrets.count == 0;

	secrets.keys = palloc(sizeof(IdemBytes) * secrets.count);
	for (int i = 0; i < secrets.count; i++)
	{
		bool encoded = provider->base64_secret && texts[i][0] != '\0';

		secrets.keys[i] = encoded ? decode_secret(texts[i]) : idem_utf8(texts[i]);
		empty |= secrets.keys[i].length == 0;
	}
	if (empty)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("secrets must have at least one secret, and no empty one"),
				errhint("Anyone could sign with an empty secret. Check that yours is configured."));
	return secrets;
}

static IdemBytes
arg_body(FunctionCallInfo fcinfo, int n)
{
	if (idem_arg_payload_type(fcinfo, n, "body") == JSONBOID)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("body cannot be of type jsonb"),
			errdetail("A signature covers the bytes that were sent, which jsonb does not keep."),
			errhint("Pass the raw body, as bytea or text."));
	return idem_payload_bytes(idem_arg_payload(fcinfo, n, "body"));
}

/* Read the arguments from provider, at position n, to tolerance.  Return what is wrong, or NULL. */
static const char *
verify(FunctionCallInfo fcinfo, int n, IdemDelivery *delivery)
{
	const IdemProvider *provider = idem_provider_named(idem_arg_text(fcinfo, n, "provider"));
	Datum headers = idem_arg_required(fcinfo, n + 1, JSONBOID, "headers");
	IdemBytes body = arg_body(fcinfo, n + 2);
	IdemSecrets secrets = arg_secrets(fcinfo, n + 3, provider);
	const char *query = idem_arg_text_or(fcinfo, n + 4, NULL);
	IdemDuration tolerance = idem_arg_duration(fcinfo, n + 5, "tolerance");
	const char *problem;

	if (provider->id_parameter && query == NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("query must not be NULL for provider %s", provider->name),
				errhint("Pass the query of the request's URL, or '' if it has none."));
	if (toast_raw_datum_size(headers) - VARHDRSZ > (Size) idem_max_payload_size)
		return "The headers are too large.";

	/* A header that the sender left out often becomes a null on its way here. */
	headers = DirectFunctionCall1(jsonb_strip_nulls, headers);
	*delivery = (IdemDelivery){provider, idem_headers_parse(DatumGetJsonbP(headers)), body, query};

	problem = idem_delivery_read(delivery);
	return problem ? problem : idem_delivery_verify(delivery, secrets, tolerance);
}

Datum
idem_webhook_verify(PG_FUNCTION_ARGS)
{
	IdemDelivery delivery;
	bool verified = verify(fcinfo, 0, &delivery) == NULL;

	return idem_return(fcinfo, idem_field(BOOLOID, BoolGetDatum(verified)));
}

static IdemResult
reserve(const IdemRequest *request)
{
	IdemResult result = idem_key_reserve(request);

	if (result.outcome == IDEM_REPLAY)
		result.outcome = IDEM_DUPLICATE;
	else if (result.outcome == IDEM_IN_PROGRESS)
		idem_explain_in_progress(&result, "This event is being handled. Deliver it again later.");
	return result;
}

Datum
idem_webhook_receive(PG_FUNCTION_ARGS)
{
	/* There is no fingerprint, as redeliveries can differ in body. */
	IdemRequest request = {.operation = "", .lease = IDEM_UNSET};
	IdemDelivery delivery;
	const char *problem;
	IdemResult result;

	idem_require_grant("idem_webhook_receive()", IDEM_WRITE);
	request.id.scope = idem_arg_name(fcinfo, 0, "scope");
	request.ttl = idem_arg_ttl(fcinfo, 7, idem_event_ttl);

	problem = verify(fcinfo, 1, &delivery);
	if (!problem)
		problem = idem_delivery_event_id(&delivery, &request.id.key);

	if (problem)
		result = idem_invalid(problem);
	else if (request.id.key == NULL)
		result = idem_result(IDEM_UNKEYED, NULL, IDEM_NO_STATUS);
	else
	{
		request.id.kind = delivery.provider->name;
		result = reserve(&request);
	}
	return idem_return_result(fcinfo, &result);
}
