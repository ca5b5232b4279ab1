-- The canonical form of JSON that fingerprints are taken of.
--
-- This is a stored format: see docs/fingerprint.md before changing anything.  The form has
-- zero bytes, which text cannot hold, so it is built as text in bytea's escape format.

CREATE OR REPLACE FUNCTION idem_store.canonical_string(characters text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN '"' || replace(characters, E'\\', E'\\\\') || E'\\000';

CREATE OR REPLACE FUNCTION idem_store.without_byte_order_mark(document text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE WHEN ascii(document) = 65279 THEN substr(document, 2) ELSE document END;
END $$;

-- The sum of a small number and a run of digits that may be too long for numeric.
CREATE OR REPLACE FUNCTION idem_store.long_sum(digits text, addend integer) RETURNS text
    LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    -- A carry runs through nines, and a borrow through zeros.  Either stops at the next digit.
    passed text := CASE WHEN addend > 0 THEN '9' ELSE '0' END;
    high text := '0' || left(digits, -18);
    head text := rtrim(high, passed);
    run integer := length(high) - length(head);
    low numeric := right(digits, 18)::numeric + addend;
    carry integer := floor(low * 1e-18);
BEGIN
    IF carry <> 0 THEN
        high := left(head, -1) || (right(head, 1)::integer + carry) || repeat(translate(passed, '09', '90'), run);
    END IF;
    RETURN ltrim(high || lpad((low - carry * 1e18)::text, 18, '0'), '0');
END $$;

-- The exponent that was given, which may be empty, plus a shift.  Zero is left out.
CREATE OR REPLACE FUNCTION idem_store.canonical_exponent(given text, shift integer) RETURNS text
    LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    digits text := ltrim(given, '+-0');
    sign integer := CASE WHEN starts_with(given, '-') THEN -1 ELSE 1 END;
BEGIN
    IF length(digits) <= 18 THEN
        RETURN coalesce('e' || nullif(sign * ('0' || digits)::bigint + shift, 0), '');
    END IF;
    RETURN CASE sign WHEN -1 THEN 'e-' ELSE 'e' END || idem_store.long_sum(digits, sign * shift);
END $$;

-- The sign, the digits with no zero at either end, and the power of ten.
CREATE OR REPLACE FUNCTION idem_store.canonical_number(number text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    parts text[] := string_to_array(lower(number COLLATE "C"), 'e');
    digits text := ltrim(replace(parts[1], '.', ''), '-0');
    significant text := rtrim(digits, '0');
BEGIN
    IF digits = '' THEN
        RETURN '0';
    END IF;
    RETURN CASE WHEN starts_with(number, '-') THEN '-' ELSE '' END || significant
        || idem_store.canonical_exponent(coalesce(parts[2], ''),
               length(digits) - length(significant) - length(split_part(parts[1], '.', 2)));
END $$;

-- The canonical form, or NULL if the bytes are not to be compared as JSON.
CREATE OR REPLACE FUNCTION idem_store.canonical_json(request bytea) RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    pending json[];
    prefixes text[] := '{""}';
    top integer := 1;
    depth integer := 0;
    form text[];
    value json;
    written text;
    name text;
    previous text;
BEGIN
    pending[1] := idem_store.without_byte_order_mark(convert_from(request, 'UTF8'))::json;
    WHILE top > 0 LOOP
        value := pending[top];
        written := prefixes[top];
        top := top - 1;
        CASE json_typeof(value)
            WHEN 'string' THEN
                written := written || idem_store.canonical_string(value #>> '{}');
            WHEN 'number' THEN
                written := written || '#' || idem_store.canonical_number(value #>> '{}') || E'\\000';
            WHEN 'boolean', 'null' THEN
                written := written || left(ltrim(value::text, idem_store.blanks()), 1);
            WHEN 'object' THEN
                written := written || '{';
                top := top + 1; pending[top] := NULL; prefixes[top] := '}'; depth := depth + 1;
                previous := NULL;
                FOR name, value IN SELECT * FROM json_each(value) ORDER BY key COLLATE "C" DESC LOOP
                    IF name = previous THEN RETURN NULL; END IF;
                    previous := name;
                    top := top + 1; pending[top] := value; prefixes[top] := idem_store.canonical_string(name);
                END LOOP;
            WHEN 'array' THEN
                written := written || '[';
                top := top + 1; pending[top] := NULL; prefixes[top] := ']'; depth := depth + 1;
                FOR value IN SELECT e FROM json_array_elements(value) WITH ORDINALITY AS a (e, n) ORDER BY n DESC LOOP
                    top := top + 1; pending[top] := value; prefixes[top] := '';
                END LOOP;
            ELSE
                depth := depth - 1;
        END CASE;
        IF depth > 256 THEN RETURN NULL; END IF;
        form := form || written;
    END LOOP;
    RETURN decode(array_to_string(form, ''), 'escape');
EXCEPTION WHEN data_exception OR statement_too_complex THEN
    RETURN NULL;
END $$;
