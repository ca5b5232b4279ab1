-- Turning the secrets that an application passes into keys for HMAC.
--
-- No message here may quote a secret.

-- Decode a secret of Standard Webhooks.  Its base64 may be wrapped over lines or lack its
-- padding, and Supabase puts "v1," in front.
CREATE OR REPLACE FUNCTION idem_store.decode_secret(secret text) RETURNS bytea
    LANGUAGE plpgsql AS $$
BEGIN
    secret := regexp_replace(translate(secret, idem_store.blanks(), ''), '^(v1,)?(whsec_)?', '');
    RETURN decode(secret || repeat('=', -length(secret) & 3), 'base64');
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE invalid_parameter_value USING
        MESSAGE = 'a secret is not base64',
        HINT = 'Pass the secret as the provider shows it: "whsec_" and then base64.';
END $$;

-- Blanks around a secret usually come from the file that it was read from, but a secret that a
-- person chose may really have them.  So it is tried as given, without its line end, and
-- without any blanks around it.
CREATE OR REPLACE FUNCTION idem_store.arg_secrets(secrets text[], provider jsonb, OUT keys bytea[])
    LANGUAGE plpgsql AS $$
BEGIN
    secrets := idem_store.arg_text_array(secrets, 'secrets');
    IF provider ? 'base64_secret' THEN
        keys := ARRAY(SELECT idem_store.decode_secret(unnest(secrets)));
    ELSE
        keys := ARRAY(SELECT DISTINCT convert_to(unnest(ARRAY[secret, rtrim(secret, E'\r\n'),
                                                              btrim(secret, idem_store.blanks())]), 'UTF8')
                      FROM unnest(secrets) AS secret);
    END IF;
    IF keys = '{}' OR '' = ANY (keys) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'secrets must have at least one secret, and no empty one',
            HINT = 'Anyone could sign with a secret that is empty or only blanks. Check that yours is configured.';
    END IF;
END $$;
