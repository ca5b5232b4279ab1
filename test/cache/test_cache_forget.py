"""idem_cache_forget() beside transactions that are filling."""

import pytest

from caching import count, fill, get, put
from support.sql import value


@pytest.mark.parametrize("scope", ["s", None])
@pytest.mark.parametrize("steps", [
    "begin get put forget commit",
    "begin get forget put commit",
    "get begin put forget commit",
    "get forget put",
    "expired begin get put forget commit",
    "open begin get put forget commit close",
    "open begin get put forget close commit"])
def test_an_uncommitted_value_is_never_served(connect, db, scope, steps):
    filler, tokens = connect(), []
    db.execute("SET lock_timeout = '1 s'")
    actions = {
        "expired": lambda: fill(db, ttl="1 us"),
        "begin": lambda: filler.execute("BEGIN"),
        "get": lambda: tokens.append(get(filler).token),
        "put": lambda: put(filler, tokens.pop()),
        "commit": lambda: filler.execute("COMMIT"),
        "open": lambda: db.execute("BEGIN"),
        "forget": lambda: db.execute("SELECT idem_cache_forget(%s)", (scope,)),
        "close": lambda: db.execute("COMMIT")}
    for step in steps.split():
        actions[step]()

    got = get(db)
    assert got.outcome == "fill"
    assert put(db, got.token)
    assert get(db).outcome == "hit"


def test_a_value_that_was_being_replaced_is_not_served_after_the_rollback(connect, db):
    filler = connect()
    db.execute("SET lock_timeout = '1 s'")
    db.execute("SELECT idem_cache_put('s', 'k', token, 'old', '1 us', stale => '1 h')"
               " FROM idem_cache_get('s', 'k')")
    filler.execute("BEGIN")
    fill(filler)
    db.execute("SELECT idem_cache_forget('s')")
    filler.execute("ROLLBACK")
    assert [get(db).outcome, get(db).outcome] == ["fill", "busy"]

    assert value(db, "SELECT idem_cache_forget('s')") == 2
    assert count(db, "entries") == 0


def test_another_scope_and_a_rollback_spoil_nothing(connect, db):
    filler = connect()
    with filler.transaction():
        fill(filler)
        db.execute("SELECT idem_cache_forget('other')")
        db.execute("BEGIN; SELECT idem_cache_forget('s'); ROLLBACK")
    assert get(db).outcome == "hit"
