-- Checking the arguments of a function.
--
-- Each arg_*() returns its argument if that is valid.  Those in SQL are inlined, so a valid
-- argument costs no call.  The functions of every payment ask is_*() first, which costs still less.

CREATE OR REPLACE FUNCTION idem_store.arg_required(value anyelement, name text) RETURNS anyelement
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = name || ' must not be NULL',
            HINT = 'This argument is required.';
    END IF;
    RETURN value;
END $$;

CREATE OR REPLACE FUNCTION idem_store.refuse_name(value text, name text) RETURNS text
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF octet_length(idem_store.arg_required(value, name)) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = name || ' must not be empty',
            HINT = 'Pass 1 to 255 bytes.';
    END IF;
    RAISE program_limit_exceeded USING
        MESSAGE = name || ' is too long: ' || octet_length(value) || ' bytes',
        HINT = 'Pass 1 to 255 bytes.';
END $$;

-- A scope, a key or the like.
CREATE OR REPLACE FUNCTION idem_store.is_name(value text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN octet_length(value) <@ int4range '[1, 255]';

CREATE OR REPLACE FUNCTION idem_store.arg_name(value text, name text) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN idem_store.is_name(value) THEN value ELSE idem_store.refuse_name(value, name) END;

-- The elements of a text[], in one dimension.  None may be NULL.
CREATE OR REPLACE FUNCTION idem_store.arg_text_array(value text[], name text) RETURNS text[]
    LANGUAGE plpgsql STABLE AS $$
DECLARE
    elements text[] := ARRAY(SELECT unnest(idem_store.arg_required(value, name)));
BEGIN
    IF array_position(elements, NULL) IS NOT NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = name || ' must not contain NULL',
            HINT = 'Leave the element out, for example with array_remove().';
    END IF;
    RETURN elements;
END $$;

CREATE OR REPLACE FUNCTION idem_store.refuse_status(status bigint) RETURNS integer
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = 'status ' || idem_store.arg_required(status, 'status') || ' is out of range',
        HINT = 'Pass a status from 0 to 999.';
END $$;

CREATE OR REPLACE FUNCTION idem_store.is_status(status bigint) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN status <@ int8range '[0, 999]';

CREATE OR REPLACE FUNCTION idem_store.arg_status(status bigint) RETURNS integer
    LANGUAGE sql STABLE
    RETURN CASE WHEN idem_store.is_status(status) THEN status::integer ELSE idem_store.refuse_status(status) END;

CREATE OR REPLACE FUNCTION idem_store.max_duration() RETURNS interval
    LANGUAGE sql IMMUTABLE
    RETURN 365250 * interval '24 h';

-- An interval of zero or more.  It is returned in hours, so that a day is 24 of them and a
-- month 30 days in any time zone, which is also how intervals compare.
CREATE OR REPLACE FUNCTION idem_store.arg_duration(value interval, name text) RETURNS interval
    LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF value < interval '0' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = name || ' must not be negative',
            HINT = 'Pass a length of time, such as ''30 seconds''.';
    END IF;
    IF value > idem_store.max_duration() THEN
        RAISE program_limit_exceeded USING
            MESSAGE = name || ' is longer than 1000 years',
            HINT = 'Pass a shorter interval.';
    END IF;
    value := justify_interval(value);
    RETURN value - date_trunc('day', value) + interval '24 h'
        * (date_part('year', value) * 360 + date_part('month', value) * 30 + date_part('day', value));
END $$;

-- An interval of more than zero.
CREATE OR REPLACE FUNCTION idem_store.arg_lifetime(value interval, name text) RETURNS interval
    LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF value = interval '0' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = name || ' must not be zero',
            HINT = 'Pass a length of time, such as ''30 seconds''.';
    END IF;
    RETURN idem_store.arg_duration(value, name);
END $$;
