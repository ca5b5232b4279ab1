-- The tables that the three clients write to.
CREATE EXTENSION IF NOT EXISTS idempotency;

CREATE TABLE payments (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer        text NOT NULL,
    details         json NOT NULL,
    idempotency_key text NOT NULL DEFAULT idem_current_key() CHECK (idempotency_key <> ''),
    UNIQUE (customer, idempotency_key)
);

CREATE TABLE receipts (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer text  NOT NULL,
    scan     bytea NOT NULL
);
