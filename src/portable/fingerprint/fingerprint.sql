-- The two digests that are stored formats: fingerprints and downstream keys.
--
-- docs/fingerprint.md defines both, and sql/fingerprint.sql freezes them.

-- Bytes after their length, so that neighbours cannot run together.
CREATE OR REPLACE FUNCTION idem_store.frame(bytes bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN int4send(length(bytes)) || bytes;

CREATE OR REPLACE FUNCTION idem_store.frame(string text) RETURNS bytea
    LANGUAGE sql STABLE
    RETURN int4send(octet_length(string)) || convert_to(string, 'UTF8');

CREATE OR REPLACE FUNCTION idem_store.fingerprint_of(request bytea, operation text) RETURNS bytea
    LANGUAGE sql STABLE
    RETURN sha256('idem-fp1'::bytea || idem_store.frame(coalesce(operation, ''))
        || coalesce('J'::bytea || idem_store.canonical_json(request), 'B'::bytea || request, 'B'));

-- An earlier result of idem_fingerprint(), or NULL.  Anything else would match no request.
CREATE OR REPLACE FUNCTION idem_store.arg_fingerprint(fingerprint bytea) RETURNS bytea
    LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF length(fingerprint) <> 32 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'fingerprint must be 32 bytes, not ' || length(fingerprint),
            HINT = 'Pass the result of idem_fingerprint(). If you keep it as hex, use decode(..., ''hex'').';
    END IF;
    RETURN fingerprint;
END $$;

-- The downstream key of three names and, if there is one, a fingerprint.
CREATE OR REPLACE FUNCTION idem_store.downstream_key(scope text, key text, step text, fingerprint bytea) RETURNS uuid
    LANGUAGE plpgsql STABLE AS $$
DECLARE
    digest bytea := sha256(
        CASE WHEN fingerprint IS NULL THEN 'idem-dk1'::bytea ELSE 'idem-dk2' END
        || idem_store.frame(idem_store.arg_name(scope, 'scope'))
        || idem_store.frame(idem_store.arg_name(key, 'key'))
        || idem_store.frame(coalesce(step, ''))
        || coalesce(idem_store.frame(fingerprint), ''));
BEGIN
    -- Version 8 of RFC 9562, the one for a UUID made in a way of one's own.
    digest := set_byte(digest, 6, (get_byte(digest, 6) & 15) | 128);
    digest := set_byte(digest, 8, (get_byte(digest, 8) & 63) | 128);
    RETURN encode(substr(digest, 1, 16), 'hex')::uuid;
END $$;

CREATE OR REPLACE FUNCTION idem_fingerprint(request anycompatible, operation text DEFAULT '') RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes bytea := idem_store.arg_payload(request, 'request');
BEGIN
    IF NOT idem_store.fits(bytes, octet_length(operation)) THEN
        PERFORM idem_store.arg_payload(operation, 'operation');
    END IF;
    RETURN idem_store.fingerprint_of(bytes, operation);
END $$;

CREATE OR REPLACE FUNCTION idem_downstream_key(scope text, key text, step text DEFAULT '') RETURNS uuid
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idem_store.downstream_key(scope, key, step, NULL);
END $$;

CREATE OR REPLACE FUNCTION idem_downstream_key(scope text, key text, step text, fingerprint bytea) RETURNS uuid
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idem_store.downstream_key(scope, key, step,
        idem_store.arg_fingerprint(idem_store.arg_required(fingerprint, 'fingerprint')));
END $$;
