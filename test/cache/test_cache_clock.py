"""The server's clock jumps a day forward, and is corrected."""

import glob

import pytest

from caching import count, fill, get, invalidate, put
from harness import Cluster


@pytest.fixture(scope="module")
def server(installation):
    """A server whose clock is off by what its file "clock" says."""
    libraries = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    if not libraries:
        pytest.skip("libfaketime is not installed")
    server = Cluster(installation, {"idempotency.purge_interval": 0, "autovacuum": "off"})
    set_clock(server, "+0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", libraries[0])
        patch.setenv("FAKETIME_TIMESTAMP_FILE", str(server.folder / "clock"))
        patch.setenv("FAKETIME_NO_CACHE", "1")
        patch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        with server:
            patch.undo()
            yield server


def set_clock(server, offset):
    draft = server.folder / "clock.new"
    draft.write_text(offset)
    draft.chmod(0o644)
    draft.replace(server.folder / "clock")


@pytest.fixture
def pair(server):
    """Two connections, with the clock a day ahead."""
    database = server.create_database()
    with server.connect(database) as first, server.connect(database) as second:
        set_clock(server, "+1d")
        yield first, second


def roll_back_a_write(db):
    db.execute("BEGIN; CREATE TABLE never (); ROLLBACK")


def test_a_value_from_the_future_is_replaced(server, pair):
    before, after = pair
    fill(before)
    invalidate(before)
    set_clock(server, "+0")
    fill(after)
    assert get(after).outcome == "hit"
    assert count(after, "entries") == 1


def test_a_value_from_the_future_does_not_outlive_its_ttl(server, pair):
    before, after = pair
    fill(before, ttl="1 us")
    set_clock(server, "+0")
    assert get(after).outcome == "fill"


def test_a_lease_from_the_future_is_taken_over(server, pair):
    before, after = pair
    token = get(before).token
    set_clock(server, "+0")
    fill(after)
    assert not put(before, token)
    assert get(after).outcome == "hit"


def test_a_connection_that_saw_the_future_goes_on_filling(server, pair):
    before, after = pair
    fill(before, "earlier")
    roll_back_a_write(before)
    set_clock(server, "+0")
    fill(before, "own")
    assert put(before, get(after, "pooled").token, "pooled")
    assert [get(after, key).outcome for key in ("own", "pooled")] == ["hit", "hit"]


def test_a_connection_that_only_puts_recovers_too(server, pair):
    before, after = pair
    fill(before, "earlier")
    roll_back_a_write(before)
    set_clock(server, "+0")
    assert not put(before, get(after).token)  # It cannot tell whether the rollback came first.
    assert put(before, get(after).token)


def test_a_rollback_after_the_correction_still_spoils_a_fill(server, pair):
    db, _ = pair
    token = get(db).token
    set_clock(server, "+0")
    roll_back_a_write(db)
    assert not put(db, token)
