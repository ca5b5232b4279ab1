"""Decide whether a history keeps the extension's promises.

A key may rightly have many effects, one after each expiry.  So its effects are split into lives:
a life has each step once, in order, and lasts until the expiry that its completion returned.
That expiry is not taken on trust, but checked against the TTL that the client asked for.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from .history import DOOMED, FINAL, Answer, Effect, History, Key, checksum

# Times are microseconds that were rounded to doubles.
ROUNDING = 1e-6


class Violation(NamedTuple):
    kind: str
    evidence: str


@dataclass
class Verdict:
    violations: list[Violation] = field(default_factory=list)
    # How often each rule had something to judge, which shows that a pass means something.
    judged: Counter[str] = field(default_factory=Counter)

    def add(self, kind: str, *evidence: object) -> None:
        self.violations.append(Violation(kind, ", ".join(map(str, evidence))))


def can_race(history: History, key: Key) -> bool:
    """On a cluster two callers can get "new", unless the key is a row from the start."""
    return history.leeway.shards and key.kind in ("plain", "webhook")


def outlasted(history: History, effect: Effect, rival: Effect) -> bool:
    """Was an effect still uncommitted when its rival's key expired, and so could be purged?"""
    receipt = history.acknowledged.get(effect.id)
    return (receipt.received_at if receipt else effect.done_at) >= rival.expires_at


def check_overlap(verdict: Verdict, history: History, key: Key, one: Effect, other: Effect) -> None:
    """Judge two lives of a key, of which the second began before the first had expired."""
    if can_race(history, key) and (outlasted(history, one, other)
                                   or outlasted(history, other, one)):
        verdict.judged["races on the cluster that outlasted the key"] += 1
    else:
        verdict.add("effect twice", one, other)


def check_lives(verdict: Verdict, history: History, key: Key, effects: list[Effect]) -> None:
    previous = None
    due = key.first_step
    for effect in sorted(effects, key=lambda effect: max(effect.granted_at, effect.done_at)):
        if effect.step == DOOMED:
            verdict.add("effect without a key", effect)
            continue
        if previous and previous.step == FINAL:
            verdict.judged["lives after an expiry"] += 1
            if effect.granted_at < previous.expires_at:
                check_overlap(verdict, history, key, previous, effect)
        if effect.step != due:
            skipped = effect.step < due and not (previous and previous.step == effect.step)
            verdict.add("step skipped" if skipped else "effect twice", previous, effect)
        if effect.step == FINAL and effect.expires_at < effect.done_at + key.ttl - ROUNDING:
            verdict.add("life too short", key, effect)
        previous = effect
        due = key.first_step if effect.step == FINAL else effect.step - 1
    if due != key.first_step:
        verdict.add("key stuck", "its work was left half done", previous)


def check_replay(verdict: Verdict, history: History, answer: Answer, finals: list[Effect]) -> None:
    first = next((effect for effect in finals if effect.expires_at == answer.expires_at), None)
    redacted = history.redacted.get(answer.key.name, math.inf) < answer.answered_at
    if answer.asked_at >= answer.expires_at:
        verdict.add("replay after expiry", answer)
    if not first:
        verdict.add("replay without an effect", answer)
    elif answer.response == first.response:
        verdict.judged["replays compared"] += 1
    elif redacted and answer.response == checksum(first.response % 1000):
        verdict.judged["replays of a redacted response"] += 1
    else:
        verdict.add("replay differs", first, answer)


def check_withheld(verdict: Verdict, answer: Answer, finals: list[Effect]) -> None:
    """idem_once() does not say when a claim expires, but the claim was made during the call."""
    verdict.judged["messages withheld"] += 1
    if not any(effect.done_at < answer.answered_at
               and answer.asked_at < effect.granted_at + answer.key.ttl for effect in finals):
        verdict.add("message dropped", answer)


def check_absent(verdict: Verdict, history: History, answer: Answer, finals: list[Effect]) -> None:
    verdict.judged["look-ups that found nothing"] += 1
    for effect in finals:
        receipt = history.acknowledged.get(effect.id)
        if (receipt and receipt.received_at < answer.asked_at
                and answer.answered_at < effect.expires_at):
            verdict.add("key overlooked", effect, answer)


def raced_on_shards(history: History, answer: Answer, effect: Effect) -> bool:
    """Might a request on a cluster rightly have been blind to the transaction of this effect?

    It must have begun before that one was known to have committed, and on another node or with a
    snapshot of its own.
    """
    receipt = history.acknowledged.get(effect.id)
    return can_race(history, answer.key) and (
        not receipt or answer.asked_at < receipt.received_at and answer.view != receipt.node)


def check_grant(verdict: Verdict, history: History, answer: Answer, finals: list[Effect]) -> None:
    """This catches a second grant even if its client went on to roll back."""
    for effect in finals:
        if effect.granted_at < answer.answered_at < effect.expires_at:
            if raced_on_shards(history, answer, effect):
                verdict.judged["second grants in a race on the cluster"] += 1
            else:
                verdict.add("granted twice", effect, answer)


def allowed_outcomes(answer: Answer) -> tuple[str, ...]:
    if answer.key.kind == "once":
        return "new", "withheld"
    if answer.key.kind == "webhook":
        return "new", "in_progress", "duplicate"
    free = "absent" if answer.lookup else "new"
    if answer.impostor:
        return free, "in_progress", "mismatch"
    if answer.key.kind == "lease" and not answer.lookup:
        return free, "in_progress", "replay", "resumed"
    return free, "in_progress", "replay"


def check_answer(verdict: Verdict, history: History, answer: Answer, finals: list[Effect]) -> None:
    if answer.outcome not in allowed_outcomes(answer):
        verdict.add("wrong outcome", answer)
    elif answer.outcome in ("replay", "duplicate"):
        check_replay(verdict, history, answer, finals)
    elif answer.outcome == "withheld":
        check_withheld(verdict, answer, finals)
    elif answer.outcome == "absent":
        check_absent(verdict, history, answer, finals)
    elif answer.outcome == "new":
        check_grant(verdict, history, answer, finals)


def check(history: History) -> Verdict:
    verdict = Verdict()
    effects = defaultdict(list)
    finals = defaultdict(list)
    for effect in history.effects:
        effects[effect.key].append(effect)
        if effect.step == FINAL:
            finals[effect.key].append(effect)

    for key in history.keys:
        for part in key.parts:
            check_lives(verdict, history, part, effects[part.name])
    for answer in history.answers:
        check_answer(verdict, history, answer, finals[answer.key.name])

    stored = {effect.id for effect in history.effects}
    for lost in history.acknowledged.keys() - stored:
        verdict.add("effect lost", history.acknowledged[lost], lost)
    verdict.judged["acknowledged effects"] = len(history.acknowledged)
    verdict.judged["effects committed but not acknowledged"] = len(
        stored - history.acknowledged.keys())

    for what in history.stuck:
        verdict.add("key stuck", what)
    for failure in history.failures:
        if not failure.expected:
            verdict.add("unexpected error", failure)
    for line in history.complaints:
        verdict.add("unexpected error", line)
    return verdict
