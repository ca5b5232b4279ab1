CREATE TABLE payment (
    id      uuid PRIMARY KEY,
    version integer,
    amount  integer NOT NULL CHECK (amount > 0),
    note    text
);

CREATE TABLE ledger (tenant text DEFAULT current_setting('shop.tenant', true));
ALTER TABLE ledger ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON ledger USING (tenant = current_setting('shop.tenant'));
GRANT ALL ON ledger TO pg_monitor;
