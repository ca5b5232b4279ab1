/*
 * secrets.c
 *	  Turning the secrets that an application passes into keys for HMAC.
 *
 * No message here may quote a secret.
 */
#include "postgres.h"

#include "common/base64.h"
#include "miscadmin.h"

#include "call/args.h"
#include "message/syntax.h"
#include "webhook/secrets.h"

#define SECRET_PREFIX "whsec_"

/* The most that add_text_keys() makes of one secret. */
#define KEYS_PER_SECRET 3

static void
require_secret(bool present)
{
	if (!present)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("secrets must have at least one secret, and no empty one"),
				errhint("Anyone could sign with a secret that is empty or only blanks. "
						"Check that yours is configured."));
}

static char *
skip_prefix(char *string, const char *prefix)
{
	return strncmp(string, prefix, strlen(prefix)) == 0 ? string + strlen(prefix) : string;
}

/*
 * Decode a secret of Standard Webhooks, overwriting it.  Its base64 may be
 * wrapped over lines or lack its padding, and Supabase puts "v1," in front.
 */
static IdemBytes
decode_base64_secret(char *secret)
{
	char *end = secret;
	char *padded;
	int length;

	for (const char *c = secret; *c != '\0'; c++)
		if (!strchr(IDEM_BLANKS, *c))
			*end++ = *c;
	*end = '\0';
	secret = skip_prefix(skip_prefix(secret, "v1,"), SECRET_PREFIX);

	padded = psprintf("%s%.*s", secret, (int) (-strlen(secret) % 4), "===");
	length = pg_b64_decode(padded, (int) strlen(padded), (void *) secret, (int) strlen(secret));
	if (length < 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a secret is not base64"),
				errhint("Pass the secret as the provider shows it: \"" SECRET_PREFIX
						"\" and then base64."));
	return (IdemBytes){secret, length};
}

/* Add a key, which must not be empty. */
static void
add_key(IdemSecrets *secrets, IdemBytes key)
{
	require_secret(key.length > 0);
	secrets->keys[secrets->count++] = key;
}

/*
 * Blanks around a secret usually come from the file that it was read from, but
 * a secret that a person chose may really have them.  So it is tried as given,
 * without its line end, and without any blanks around it.
 */
static void
add_text_keys(IdemSecrets *secrets, const char *secret)
{
	IdemBytes given = idem_utf8(secret);
	IdemBytes line = given;
	IdemBytes trimmed = idem_trim(given.data);

	while (line.length > 0 && strchr("\r\n", line.data[line.length - 1]))
		line.length--;

	add_key(secrets, trimmed);
	if (line.length > trimmed.length)
		add_key(secrets, line);
	if (given.length > line.length)
		add_key(secrets, given);
}

IdemSecrets
idem_arg_secrets(FunctionCallInfo fcinfo, int n, const IdemProvider *provider)
{
	int count;
	char **texts = idem_arg_text_array(fcinfo, n, "secrets", &count);
	IdemSecrets secrets = {palloc(sizeof(IdemBytes) * KEYS_PER_SECRET * count), 0};

	require_secret(count > 0);
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (provider->base64_secret)
			add_key(&secrets, decode_base64_secret(texts[i]));
		else
			add_text_keys(&secrets, texts[i]);
	}
	return secrets;
}
