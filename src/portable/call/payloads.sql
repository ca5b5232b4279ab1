-- Requests and responses, whatever SQL type they arrive in, and the limit on their size.

CREATE OR REPLACE FUNCTION idem_store.refuse_size(size bigint, name text) RETURNS void
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE program_limit_exceeded USING
        MESSAGE = name || ' is too large: ' || size || ' bytes, and the limit is ' || idem_store.max_payload_size(),
        HINT = 'Pass less, or raise idempotency.max_payload_size.';
END $$;

-- The type of a payload.  Beside an untyped NULL, a domain becomes its base type.
CREATE OR REPLACE FUNCTION idem_store.payload_type(value anycompatible) RETURNS regtype
    LANGUAGE sql STABLE AS 'SELECT pg_typeof(coalesce(value, NULL))';

-- The size of jsonb in its own format.  The empty path undoes any compression.
CREATE OR REPLACE FUNCTION idem_store.jsonb_size(value jsonb) RETURNS integer
    LANGUAGE sql STABLE
    RETURN pg_column_size(value #> '{}') - 4;

CREATE OR REPLACE FUNCTION idem_store.arg_jsonb(value jsonb, name text) RETURNS jsonb
    LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF idem_store.jsonb_size(value) > idem_store.max_payload_size() THEN
        PERFORM idem_store.refuse_size(idem_store.jsonb_size(value), name);
    END IF;
    RETURN value;
END $$;

-- The text of jsonb, which is refused before it is made if it would be far too large.  A
-- number such as 1e131071 is stored in a few bytes, and written out in full.
CREATE OR REPLACE FUNCTION idem_store.jsonb_text(value jsonb, name text) RETURNS text
    LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    room integer := idem_store.max_payload_size();
    number jsonb;
BEGIN
    -- Nothing takes more than 16 bytes of jsonb for one byte of text.
    IF idem_store.jsonb_size(value) / 16 > room THEN
        room := -1;
    ELSE
        FOR number IN SELECT jsonb_path_query(value, 'strict $.** ? (@.type() == "number")') LOOP
            room := room - length(number::text);
            EXIT WHEN room < 0;
        END LOOP;
    END IF;
    IF room < 0 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = name || ' is too large: as text it is past the limit of ' || idem_store.max_payload_size() || ' bytes',
            HINT = 'Pass less, or raise idempotency.max_payload_size.';
    END IF;
    RETURN value::text;
END $$;

-- A payload as bytes, or NULL.  Other types are refused because their text depends on settings.
CREATE OR REPLACE FUNCTION idem_store.arg_payload(value anycompatible, name text) RETURNS bytea
    LANGUAGE plpgsql STABLE AS $$
DECLARE
    bytes bytea;
BEGIN
    IF idem_store.payload_type(value) = ANY ('{text, varchar, json}'::regtype[]) THEN
        bytes := convert_to(value::text, 'UTF8');
    ELSIF idem_store.payload_type(value) = 'bytea'::regtype THEN
        bytes := value;
    ELSIF idem_store.payload_type(value) = 'jsonb'::regtype THEN
        bytes := convert_to(idem_store.jsonb_text(value, name), 'UTF8');
    ELSE
        RAISE datatype_mismatch USING
            MESSAGE = name || ' cannot be of type ' || idem_store.payload_type(value),
            HINT = 'Pass bytea, text, varchar, json or jsonb.';
    END IF;
    IF length(bytes) > idem_store.max_payload_size() THEN
        PERFORM idem_store.refuse_size(length(bytes), name);
    END IF;
    RETURN bytes;
END $$;

-- A response's body for each of the two columns.  It is NULL for one of them at least.
CREATE OR REPLACE FUNCTION idem_store.arg_body_text(body anycompatible) RETURNS text
    LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN idem_store.payload_type(body) <> 'bytea'::regtype
                THEN convert_from(idem_store.arg_payload(body, 'body'), 'UTF8') END
$$;

CREATE OR REPLACE FUNCTION idem_store.arg_body_binary(body anycompatible) RETURNS bytea
    LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN idem_store.payload_type(body) = 'bytea'::regtype
                THEN idem_store.arg_payload(body, 'body') END
$$;
