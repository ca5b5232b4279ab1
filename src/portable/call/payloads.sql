-- Requests and responses, whatever SQL type they arrive in, and the limit on their size.

CREATE OR REPLACE FUNCTION idem_store.refuse_size(size bigint, name text) RETURNS void
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE program_limit_exceeded USING
        MESSAGE = name || ' is too large: ' || size || ' bytes, and the limit is ' || idem_store.max_payload_size(),
        HINT = 'Pass less, or raise idempotency.max_payload_size.';
END $$;

CREATE OR REPLACE FUNCTION idem_store.type_of(value anyelement) RETURNS regtype
    LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_typeof(value);
END $$;

-- The type of a payload.  The planner makes a constant of it, and so drops the branches for other
-- types.  Beside the untyped NULL of the missing ELSE, a domain becomes its base type.
CREATE OR REPLACE FUNCTION idem_store.payload_type(value anycompatible) RETURNS regtype
    LANGUAGE sql STABLE AS 'SELECT idem_store.type_of(CASE WHEN false THEN value END)';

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

-- The text of jsonb, or NULL if it would be far too large.  A number such as 1e131071 is stored
-- in a few bytes, and written out in full.
CREATE OR REPLACE FUNCTION idem_store.jsonb_text(value jsonb) RETURNS text
    LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    room integer := idem_store.max_payload_size();
    number jsonb;
BEGIN
    -- Nothing takes more than 16 bytes of jsonb for one byte of text.
    IF idem_store.jsonb_size(value) / 16 > room THEN
        RETURN NULL;
    END IF;
    FOR number IN SELECT jsonb_path_query(value, 'strict $.** ? (@.type() == "number")') LOOP
        room := room - length(number::text);
        IF room < 0 THEN
            RETURN NULL;
        END IF;
    END LOOP;
    RETURN value::text;
END $$;

CREATE OR REPLACE FUNCTION idem_store.bytes_of(value bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN value;

CREATE OR REPLACE FUNCTION idem_store.bytes_of(value anyelement) RETURNS bytea
    LANGUAGE sql STABLE AS $$ SELECT convert_to(value::text, 'UTF8') $$;

-- Other types than jsonb are refused, because their text depends on settings.
CREATE OR REPLACE FUNCTION idem_store.jsonb_bytes(value anycompatible, name text) RETURNS bytea
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF idem_store.payload_type(value) <> 'jsonb'::regtype THEN
        RAISE datatype_mismatch USING
            MESSAGE = name || ' cannot be of type ' || idem_store.payload_type(value),
            HINT = 'Pass bytea, text, varchar, json or jsonb.';
    END IF;
    RETURN convert_to(CASE WHEN value IS NULL THEN '' ELSE idem_store.jsonb_text(value) END, 'UTF8');
END $$;

-- A payload as bytes, of which NULL has none.  The result is NULL for jsonb that is far too large.
CREATE OR REPLACE FUNCTION idem_store.payload_bytes(value anycompatible, name text) RETURNS bytea
    LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN idem_store.payload_type(value) = ANY ('{bytea, text, varchar, json}'::regtype[])
                THEN coalesce(idem_store.bytes_of(value), '') ELSE idem_store.jsonb_bytes(value, name) END
$$;

-- Is a result of payload_bytes() within the size limit, even with so many bytes more?
CREATE OR REPLACE FUNCTION idem_store.fits(bytes bytea, more integer) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN (length(bytes) + coalesce(more, 0) <= idem_store.max_payload_size()) IS TRUE;

CREATE OR REPLACE FUNCTION idem_store.fits(bytes bytea) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN (length(bytes) <= idem_store.max_payload_size()) IS TRUE;

-- A payload that the program is responsible for, as bytes, or NULL.
CREATE OR REPLACE FUNCTION idem_store.arg_payload(value anycompatible, name text) RETURNS bytea
    LANGUAGE plpgsql STABLE AS $$
DECLARE
    bytes bytea := idem_store.payload_bytes(value, name);
BEGIN
    IF idem_store.fits(bytes) THEN
        RETURN CASE WHEN value IS NOT NULL THEN bytes END;
    ELSIF bytes IS NOT NULL THEN
        PERFORM idem_store.refuse_size(length(bytes), name);
    END IF;
    RAISE program_limit_exceeded USING
        MESSAGE = name || ' is too large: as text it is past the limit of ' || idem_store.max_payload_size() || ' bytes',
        HINT = 'Pass less, or raise idempotency.max_payload_size.';
END $$;

-- A response's body for each of the two columns, from its payload_bytes().  One at least is NULL.
CREATE OR REPLACE FUNCTION idem_store.body_text(body anycompatible, bytes bytea) RETURNS text
    LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN idem_store.payload_type(body) <> 'bytea'::regtype AND body IS NOT NULL
                THEN convert_from(bytes, 'UTF8') END
$$;

CREATE OR REPLACE FUNCTION idem_store.body_binary(body anycompatible, bytes bytea) RETURNS bytea
    LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN idem_store.payload_type(body) = 'bytea'::regtype AND body IS NOT NULL THEN bytes END
$$;
