"""The checker finds each kind of violation in a history that has only that one."""

import pytest

from torture.checker import check
from torture.history import (DOOMED, FINAL, Answer, Effect, Failure, History, Key, Leeway, Receipt,
                             checksum)

PLAIN = Key("plain", "plain", 10)
LEASE = Key("lease", "lease", 10)
WEBHOOK = Key("webhook", "webhook", 10)
BATCH = Key("batch", "once", 10)
MESSAGE, OTHER_MESSAGE, _ = BATCH.parts


def effect(key, number, at, step=FINAL, ttl=10):
    return Effect(key.name, number, step, at, at + 0.1, checksum(201, str(number)), at + 0.1 + ttl)


def handled(number, asked_at, answered_at):
    return Effect(MESSAGE.name, number, FINAL, answered_at, asked_at, 0, asked_at + MESSAGE.ttl)


def replay(at=105, **changes):
    first = effect(PLAIN, 1, 100)
    return Answer(PLAIN, "replay", at, at, first.response, first.expires_at)._replace(**changes)


def violations(leeway=Leeway(), **additions):
    """Judge a sound history, with additions.  A key has two lives, a lease and a message one."""
    history = History(
        leeway,
        keys=[PLAIN, LEASE, WEBHOOK, BATCH],
        effects=[effect(PLAIN, 2, 111), effect(PLAIN, 1, 100), effect(LEASE, 3, 100, 2),
                 effect(LEASE, 4, 101, 1), effect(LEASE, 5, 102), handled(6, 100, 101)],
        answers=[Answer(PLAIN, "new", 100, 100), Answer(PLAIN, "in_progress", 100, 100), replay(),
                 Answer(PLAIN, "mismatch", 106, 106, impostor=True),
                 Answer(PLAIN, "absent", 99, 101, lookup=True), replay(lookup=True),
                 Answer(PLAIN, "absent", 110, 110.5, lookup=True), Answer(PLAIN, "new", 111, 111),
                 Answer(MESSAGE, "new", 100, 101), Answer(MESSAGE, "withheld", 99, 102),
                 Answer(MESSAGE, "withheld", 110.5, 112)],
        acknowledged={1: Receipt("plain", 101, "a"), 5: Receipt("lease", 103, "a")},
        failures=[Failure(PLAIN, "57014", "cancelled", True)])
    for name, more in additions.items():
        known = getattr(history, name)
        setattr(history, name, known + more if isinstance(known, list) else known | more)
    return {violation.kind for violation in check(history).violations}


def test_sound_history_passes():
    assert violations() == set()


def test_replay_may_be_its_status_alone_only_after_a_redaction():
    bare = replay(response=checksum(201))
    assert violations(answers=[bare], redacted={"plain": 104}) == set()
    assert violations(answers=[bare], redacted={"plain": 106}) == {"replay differs"}
    assert violations(answers=[bare], redacted={"lease": 104}) == {"replay differs"}
    assert violations(answers=[replay(response=checksum(200))],
                      redacted={"plain": 104}) == {"replay differs"}


def test_second_grant_is_allowed_only_in_a_race_on_a_cluster():
    cluster = Leeway(snapshots=True, shards=True)
    racing = Answer(PLAIN, "new", 100.5, 100.5, view="b")
    assert violations(cluster, answers=[racing, racing._replace(view="")]) == set()
    assert violations(Leeway(snapshots=True), answers=[racing]) == {"granted twice"}
    for wrong in (racing._replace(view="a"), racing._replace(asked_at=102, answered_at=102),
                  Answer(LEASE, "new", 102.5, 102.5, view="b"), racing._replace(
                      key=MESSAGE, answered_at=102)):
        assert violations(cluster, answers=[wrong]) == {"granted twice"}
    assert violations(cluster, effects=[effect(PLAIN, 9, 111.5)]) == {"effect twice"}


def test_loser_of_a_race_may_commit_only_once_the_winner_has_expired():
    late = effect(PLAIN, 9, 122)._replace(granted_at=111.05)
    assert violations(Leeway(shards=True), effects=[late]) == set()
    assert violations(effects=[late]) == {"effect twice"}


def test_claim_that_waited_is_ordered_by_when_it_ended():
    assert violations(effects=[handled(9, 99, 111)]) == set()


@pytest.mark.parametrize("kind, additions", [
    ("effect twice", {"effects": [effect(PLAIN, 9, 121)]}),
    ("effect twice", {"effects": [effect(LEASE, 9, 100.5, 2)]}),
    ("effect twice", {"effects": [effect(LEASE, 9, 101.5, 1)]}),
    ("effect twice", {"effects": [effect(LEASE, 9, 103)]}),
    ("effect twice", {"effects": [effect(LEASE, 9 + n, 105 + n, 2 - n) for n in range(3)]}),
    ("effect twice", {"effects": [handled(9, 108, 109)]}),
    ("step skipped", {"effects": [effect(LEASE, 9, 200, 2), effect(LEASE, 10, 201)]}),
    ("effect without a key", {"effects": [effect(PLAIN, 9, 200, DOOMED)]}),
    ("life too short", {"effects": [effect(PLAIN, 9, 200, ttl=9.999)]}),
    ("granted twice", {"answers": [Answer(PLAIN, "new", 110, 110)]}),
    ("granted twice", {"answers": [Answer(MESSAGE, "new", 105, 105)]}),
    ("message dropped", {"answers": [Answer(OTHER_MESSAGE, "withheld", 105, 105)]}),
    ("message dropped", {"answers": [Answer(MESSAGE, "withheld", 98, 99)]}),
    ("message dropped", {"answers": [Answer(MESSAGE, "withheld", 111.5, 112)]}),
    ("key overlooked", {"answers": [Answer(PLAIN, "absent", 105, 105, lookup=True)]}),
    ("effect lost", {"acknowledged": {9: Receipt("plain", 200)}}),
    ("replay differs", {"answers": [replay(response=2)]}),
    ("replay after expiry", {"answers": [replay(at=110.5)]}),
    ("replay without an effect", {"answers": [replay(expires_at=200)]}),
    ("replay without an effect", {"answers": [replay(key=WEBHOOK, outcome="duplicate")]}),
    ("wrong outcome", {"answers": [replay(impostor=True)]}),
    ("wrong outcome", {"answers": [Answer(PLAIN, "mismatch", 105, 105)]}),
    ("wrong outcome", {"answers": [Answer(WEBHOOK, "invalid", 105, 105)]}),
    ("wrong outcome", {"answers": [Answer(PLAIN, "new", 200, 200, lookup=True)]}),
    ("wrong outcome", {"answers": [Answer(LEASE, "resumed", 101, 101, lookup=True)]}),
    ("key stuck", {"effects": [effect(LEASE, 9, 200, 2)]}),
    ("key stuck", {"stuck": ["plain had no response"]}),
    ("unexpected error", {"failures": [Failure(PLAIN, "23505", "duplicate key", False)]}),
    ("unexpected error", {"complaints": ["terminated by signal 11"]}),
])
def test_violation_is_found(kind, additions):
    assert violations(**additions) == {kind}
