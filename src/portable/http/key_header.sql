-- Reading the Idempotency-Key header.
--
-- The IETF draft makes it a Structured Field string (RFC 9651), and most clients send it bare.
-- Either way a key is printable ASCII, because servers disagree about what other bytes in a
-- header mean.  A header that is sent twice reaches us joined by a comma.  It is refused: taken
-- whole it would be a fresh key.

-- Is the header a key as it stands, as most are?  Finding that out is far quicker than parsing it.
CREATE OR REPLACE FUNCTION idem_store.is_bare_key(header text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN octet_length(header) <= 255 AND header COLLATE "C" ~ '^[!#-+.-~-]+$';

-- The key, or else what to tell the client.
CREATE OR REPLACE FUNCTION idem_store.parse_key_header(header text, OUT key text, OUT problem text)
    LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A character of a string, and the ";name" or ";name=value" that may follow a string.  The
    -- draft defines no such parameter, so they mean nothing.
    letter CONSTANT text := $re$(?:[] !#-[^-~]|\\["\\])$re$;
    parameter CONSTANT text := '; *[a-z*][a-z0-9_.*-]*(?:=(?:"' || letter || '{0,255}"|[A-Za-z0-9!#-''*+./:=?@^_`|~-]+))?';
    written text;
    rest text;              -- from the first character that is no part of the key
BEGIN
    header := btrim(header, idem_store.blanks());
    IF starts_with(header, '"') THEN
        written := substring(header FROM '^"' || letter || '*');
        key := regexp_replace(substr(written, 2, 512), $re$\\(.)$re$, $re$\1$re$, 'g');
        rest := substr(header, length(written) + 1);
        IF rest = '"' THEN
            rest := NULL;
        ELSIF starts_with(rest, '"') THEN
            rest := ltrim(regexp_replace(rest, '^"(?:' || parameter || ')*', ''), idem_store.blanks());
            rest := CASE WHEN starts_with(rest, ',') THEN rest WHEN rest <> '' THEN '"' END;
        END IF;
    ELSE
        key := header;
        rest := substring(left(header, 255) FROM '[^ -~]|[",]');
    END IF;

    problem := CASE
        WHEN octet_length(key) > 255 THEN 'The Idempotency-Key is longer than 255 characters.'
        WHEN rest ~ '^[^ -~]' THEN 'The Idempotency-Key must be printable ASCII.'
        WHEN starts_with(rest, ',') THEN 'The Idempotency-Key header must hold one key. A key that has a comma must be quoted.'
        WHEN rest IS NOT NULL THEN 'The Idempotency-Key header is not a well-formed string.'
        WHEN key = '' THEN 'The Idempotency-Key is empty.' END;
END $$;
