-- The canonical form of JSON that fingerprints are taken of.
--
-- This is a stored format: see docs/fingerprint.md before changing anything.  The form has
-- zero bytes, which text cannot hold, so it is built as text in bytea's escape format.

CREATE OR REPLACE FUNCTION idem_store.canonical_string(characters text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN '"' || replace(characters, E'\\', E'\\\\') || E'\\000';

CREATE OR REPLACE FUNCTION idem_store.without_byte_order_mark(document bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN substr(document, 1, 3) = E'\\xefbbbf' THEN substr(document, 4) ELSE document END;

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
    LANGUAGE plpgsql STABLE AS $$
DECLARE
    significant text := rtrim(number, '0');
    parts text[];
    digits text;
BEGIN
    -- Most are positive integers, which need no more than this.
    IF ltrim(significant, '0123456789') = '' AND significant <> '' THEN
        RETURN significant || coalesce('e' || nullif(length(number) - length(significant), 0)::text, '');
    END IF;

    parts := string_to_array(lower(number COLLATE "C"), 'e');
    digits := ltrim(replace(parts[1], '.', ''), '-0');
    significant := rtrim(digits, '0');
    IF digits = '' THEN
        RETURN '0';
    END IF;
    RETURN CASE WHEN starts_with(number, '-') THEN '-' ELSE '' END || significant
        || idem_store.canonical_exponent(coalesce(parts[2], ''),
               length(digits) - length(significant) - length(split_part(parts[1], '.', 2)));
END $$;

-- The form of a scalar, or the opening bracket of an array or object.
CREATE OR REPLACE FUNCTION idem_store.canonical_start(value json) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE left(value::text, 1)
        WHEN '"' THEN idem_store.canonical_string(value #>> '{}')
        WHEN '{' THEN '{' WHEN '[' THEN '['
        WHEN 'n' THEN 'n' WHEN 't' THEN 't' WHEN 'f' THEN 'f'
        ELSE '#' || idem_store.canonical_number(value::text) || E'\\000' END;

-- The canonical form, or NULL if the bytes are not to be compared as JSON.
--
-- What is still to be written waits on a stack: values, each with its name if it is a member,
-- and closing brackets.  An array or object is taken apart when its turn comes, and its items
-- are pushed last first.  Recursion would keep a copy of the request for each level.
CREATE OR REPLACE FUNCTION idem_store.canonical_json(request bytea) RETURNS bytea
    LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    names text[];           -- for a closing bracket, the bracket
    pending json[];         -- for a closing bracket, NULL
    top integer := 1;
    depth integer := 0;
    form text[];
    start text;
    name text;
    value json;
BEGIN
    pending[1] := btrim(convert_from(idem_store.without_byte_order_mark(request), 'UTF8'), E' \t\r\n');
    WHILE top > 0 LOOP
        value := pending[top];
        IF value IS NULL THEN
            form := form || names[top];
            depth := depth - 1;
            top := top - 1;
            CONTINUE;
        END IF;

        start := idem_store.canonical_start(value);
        form := form || (coalesce(idem_store.canonical_string(names[top]), '') || start);
        IF start NOT IN ('{', '[') THEN
            top := top - 1;
            CONTINUE;
        END IF;

        depth := depth + 1;
        IF depth > 256 THEN
            RETURN NULL;
        END IF;
        pending[top] := NULL;
        names[top] := CASE start WHEN '{' THEN '}' ELSE ']' END;
        IF start = '{' THEN
            FOR name, value IN SELECT * FROM json_each(value) ORDER BY key COLLATE "C" DESC LOOP
                IF name = names[top] AND pending[top] IS NOT NULL THEN
                    RETURN NULL;
                END IF;
                top := top + 1;
                names[top] := name;
                pending[top] := value;
            END LOOP;
        ELSE
            FOR value IN SELECT item FROM json_array_elements(value) WITH ORDINALITY AS a (item, n) ORDER BY n DESC LOOP
                top := top + 1;
                names[top] := NULL;
                pending[top] := value;
            END LOOP;
        END IF;
    END LOOP;
    RETURN decode(array_to_string(form, ''), 'escape');

-- The bytes are not UTF-8 or not JSON, a string cannot be text, or the parser ran out of stack.
EXCEPTION WHEN data_exception OR statement_too_complex THEN
    RETURN NULL;
END $$;
