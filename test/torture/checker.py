"""Decide whether a history keeps the extension's promises.

A key may rightly have many effects, one after each expiry.  So its effects are split into lives:
a life has each step once, in order, and lasts until the expiry that its completion returned.
That expiry is not taken on trust, but checked against the TTL that the client asked for.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from .history import DOOMED, FINAL, Answer, Effect, History, Key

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


def check_lives(verdict: Verdict, key: Key, effects: list[Effect]) -> None:
    previous = None
    due = key.first_step
    for effect in sorted(effects, key=lambda effect: effect.done_at):
        if effect.step == DOOMED:
            verdict.add("effect without a key", effect)
            continue
        if previous and previous.step == FINAL:
            verdict.judged["lives after an expiry"] += 1
            if effect.granted_at < previous.expires_at:
                verdict.add("effect twice", previous, effect)
        if effect.step != due:
            skipped = effect.step < due and not (previous and previous.step == effect.step)
            verdict.add("step skipped" if skipped else "effect twice", previous, effect)
        if effect.step == FINAL and effect.expires_at < effect.done_at + key.ttl - ROUNDING:
            verdict.add("life too short", key, effect)
        previous = effect
        due = key.first_step if effect.step == FINAL else effect.step - 1
    if due != key.first_step:
        verdict.add("key stuck", "its work was left half done", previous)


def was_never_replicated(history: History, answer: Answer) -> bool:
    """Might this answer have come from WAL that a failover discarded?

    A commit whose wait for the standby is cut short is visible on the primary all the same.  A
    replay writes nothing, so it waits for no standby, and can tell of such a commit.
    """
    return (answer not in history.confirmed and answer.primary < len(history.inherited_wal)
            and answer.wal > history.inherited_wal[answer.primary])


def check_replay(verdict: Verdict, history: History, answer: Answer, finals: list[Effect]) -> None:
    first = next((effect for effect in finals if effect.expires_at == answer.expires_at), None)
    if answer.asked_at >= answer.expires_at:
        verdict.add("replay after expiry", answer)
    if first:
        verdict.judged["replays compared"] += 1
        if first.response != answer.response:
            verdict.add("replay differs", first, answer)
    elif was_never_replicated(history, answer):
        verdict.judged["replays of a commit that the standby never had"] += 1
    else:
        verdict.add("replay without an effect", answer)


def check_answer(verdict: Verdict, history: History, answer: Answer, finals: list[Effect]) -> None:
    allowed = (("new", "in_progress", "duplicate") if answer.key.kind == "webhook" else
               ("new", "in_progress", "mismatch") if answer.impostor else
               ("new", "in_progress", "replay", "resumed") if answer.key.kind == "lease" else
               ("new", "in_progress", "replay"))
    if answer.outcome not in allowed:
        verdict.add("wrong outcome", answer)
    elif answer.outcome in ("replay", "duplicate"):
        check_replay(verdict, history, answer, finals)
    elif answer.outcome == "new":
        # This catches a second grant even if its client went on to roll back.
        for effect in finals:
            if effect.granted_at < answer.answered_at < effect.expires_at:
                verdict.add("granted twice", effect, answer)


def check(history: History) -> Verdict:
    verdict = Verdict()
    effects = defaultdict(list)
    finals = defaultdict(list)
    for effect in history.effects:
        effects[effect.key].append(effect)
        if effect.step == FINAL:
            finals[effect.key].append(effect)

    for key in history.keys:
        check_lives(verdict, key, effects[key.name])
    for answer in history.answers:
        check_answer(verdict, history, answer, finals[answer.key.name])

    stored = {effect.id for effect in history.effects}
    for lost in history.acknowledged.keys() - stored:
        verdict.add("effect lost", history.acknowledged[lost], lost)
    verdict.judged["replays confirmed by the standby"] = len(history.confirmed)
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
