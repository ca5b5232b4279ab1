"""A transaction is never turned away by a lock of its own."""

import pytest

from support.sql import value

LEASE = "SELECT outcome FROM idem_reserve('alice', 'k', '{}', ttl => '1 us', lease => '1 h')"


@pytest.mark.parametrize("query, answer", [(LEASE, "new"), ("SELECT idem_purge()", 1)],
                         ids=["lease", "purge"])
def test_an_expired_key_gives_way_to_the_transaction_that_completed_it(db, query, answer):
    with db.transaction():
        assert value(db, LEASE) == "new"
        db.execute("SELECT idem_complete('alice', 'k', 200)")
        assert value(db, query) == answer
