"""The checker finds each kind of violation in a history that has only that one."""

import pytest

from torture.checker import check
from torture.history import DOOMED, FINAL, Answer, Effect, Failure, History, Key

PLAIN = Key("plain", "plain", 10)
LEASE = Key("lease", "lease", 10)
WEBHOOK = Key("webhook", "webhook", 10)


def effect(key, number, at, step=FINAL, ttl=10):
    return Effect(key.name, number, step, at, at + 0.1, number, at + 0.1 + ttl)


def replay(at=105, **changes):
    return Answer(PLAIN, "replay", at, at, 1, effect(PLAIN, 1, 100).expires_at)._replace(**changes)


def violations(**additions):
    """Judge a sound history, in which a key has two lives and a lease one, with additions."""
    history = History(
        keys=[PLAIN, LEASE, WEBHOOK],
        effects=[effect(PLAIN, 2, 111), effect(PLAIN, 1, 100), effect(LEASE, 3, 100, 2),
                 effect(LEASE, 4, 101, 1), effect(LEASE, 5, 102)],
        answers=[Answer(PLAIN, "new", 100, 100), Answer(PLAIN, "in_progress", 100, 100), replay(),
                 Answer(PLAIN, "mismatch", 106, 106, impostor=True),
                 Answer(PLAIN, "new", 111, 111)],
        acknowledged={1: "plain", 5: "lease"},
        failures=[Failure(PLAIN, "57014", "cancelled", True)],
        inherited_wal=[1000])
    for name, more in additions.items():
        known = getattr(history, name)
        setattr(history, name, known + more if isinstance(known, list) else known | more)
    return {violation.kind for violation in check(history).violations}


def test_sound_history_passes():
    assert violations() == set()


def test_replay_is_excused_only_by_wal_that_a_failover_discarded():
    lost = replay(expires_at=200, wal=1001)
    assert violations(answers=[lost]) == set()
    assert violations(answers=[lost], confirmed={lost}) == {"replay without an effect"}
    assert violations(answers=[replay(response=9, wal=1001)]) == {"replay differs"}


@pytest.mark.parametrize("kind, additions", [
    ("effect twice", {"effects": [effect(PLAIN, 9, 121)]}),
    ("effect twice", {"effects": [effect(LEASE, 9, 100.5, 2)]}),
    ("effect twice", {"effects": [effect(LEASE, 9, 101.5, 1)]}),
    ("effect twice", {"effects": [effect(LEASE, 9, 103)]}),
    ("effect twice", {"effects": [effect(LEASE, 9 + n, 105 + n, 2 - n) for n in range(3)]}),
    ("step skipped", {"effects": [effect(LEASE, 9, 200, 2), effect(LEASE, 10, 201)]}),
    ("effect without a key", {"effects": [effect(PLAIN, 9, 200, DOOMED)]}),
    ("life too short", {"effects": [effect(PLAIN, 9, 200, ttl=9.999)]}),
    ("granted twice", {"answers": [Answer(PLAIN, "new", 110, 110)]}),
    ("effect lost", {"acknowledged": {9: "plain"}}),
    ("replay differs", {"answers": [replay(response=2)]}),
    ("replay after expiry", {"answers": [replay(at=110.5)]}),
    ("replay without an effect", {"answers": [replay(expires_at=200, wal=1000)]}),
    ("replay without an effect", {"answers": [replay(expires_at=200, wal=1001, primary=1)]}),
    ("replay without an effect", {"answers": [replay(key=WEBHOOK, outcome="duplicate")]}),
    ("wrong outcome", {"answers": [replay(impostor=True)]}),
    ("wrong outcome", {"answers": [Answer(PLAIN, "mismatch", 105, 105)]}),
    ("wrong outcome", {"answers": [Answer(WEBHOOK, "invalid", 105, 105)]}),
    ("key stuck", {"effects": [effect(LEASE, 9, 200, 2)]}),
    ("key stuck", {"stuck": ["plain had no response"]}),
    ("unexpected error", {"failures": [Failure(PLAIN, "23505", "duplicate key", False)]}),
    ("unexpected error", {"complaints": ["terminated by signal 11"]}),
])
def test_violation_is_found(kind, additions):
    assert violations(**additions) == {kind}
