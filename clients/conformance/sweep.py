"""One order, interrupted at one point and then driven to its end.

A point is just before or just after an event: a statement, or a call to the gateway.
"""

import contextlib
import dataclasses
import http.client
import itertools
import json
import random
import re
from typing import Any, Callable

import psycopg

from applications import Application
from caller import Answer, as_json
from card_gateway import UNAVAILABLE, Reply
from job_scripts import BEGIN, Failed, Run, call, caught, pay, respond, transaction
from wire import Fate

# A pool's own statements come and go, and would shift the points.
EVENTS = re.compile(r"job_|\b(BEGIN|COMMIT|ROLLBACK|INSERT)\b", re.I)

# At the point, "cut" breaks one connection.  After "blackout" the application reaches neither the
# database nor the gateway until it has answered.  To them that is a crash, and it needs no restart.
CRASHES = ["cut", "blackout", "kill"]

# The status, the ledger and the rows of an order that has ended, by whether it was in stock.
ENDINGS = {True: (201, ["charge", "ship"], ["order", "shipped"]),
           False: (402, ["charge", "refund"], ["order", "refunded"])}


def order(input: Any) -> Run:
    """It is careless, and takes every error that it catches for a definite failure."""
    yield transaction("order", pay("order"))
    try:
        yield caught(call("charge"))
    except Failed:
        return respond(402, "declined")
    try:
        shipped = "id" in (yield caught(call("ship")))
    except Failed:
        shipped = False
    if not shipped:
        yield call("refund")
    yield BEGIN
    yield pay("shipped" if shipped else "refunded")
    return respond(201 if shipped else 402)


@dataclasses.dataclass(frozen=True)
class Point:
    in_stock: bool
    event: int
    label: str
    after: bool
    late: bool  # A day passes before anyone tries again, and the gateway forgets its keys.


class Trial:
    def __init__(self, app: Application, point: Point, crash: str, seed: str) -> None:
        self.app, self.site, self.gateway = app, app.site, app.site.gateway
        self.point, self.crash = point, crash
        self.random = random.Random(f"{seed} {point}")
        self.events: list[str] = []
        self.answers: list[Answer] = []
        self.recovering = False

    def fate_of(self, event: str) -> Fate:
        if self.gateway.unreachable:
            return Fate.CUT_BEFORE
        self.events.append(" ".join(event.split())[:90])
        if self.recovering:
            return self.random.choices([Fate.DELIVERED, Fate.CUT_BEFORE, Fate.CUT_AFTER],
                                       [40, 1, 1])[0]
        if len(self.events) != self.point.event + 1:
            return Fate.DELIVERED
        self.gateway.unreachable = self.crash != "cut"
        if self.crash == "kill":
            self.app.program.kill()
        return Fate.CUT_AFTER if self.point.after else Fate.CUT_BEFORE

    def react(self, work: Callable[[], Reply]) -> Reply:
        step = self.gateway.steps()[-1]
        fate = self.fate_of(step)
        if fate is Fate.CUT_BEFORE:
            return UNAVAILABLE
        reply = (200, {"declined": True}) if step == "ship" and not self.point.in_stock else work()
        lost = fate is Fate.CUT_AFTER or self.recovering and self.random.random() < 0.15
        return UNAVAILABLE if lost else reply

    def ask(self) -> None:
        answer = self.app.order()
        # A job that has done nothing fails as a handler does.
        if answer.status != 500 or self.gateway.calls:
            self.answers.append(answer)

    def interrupt(self) -> None:
        self.site.reset()
        self.gateway.script, self.gateway.usually = order, self.react
        self.app.wire.judge = lambda statement: (
            self.fate_of(statement) if EVENTS.search(statement) else Fate.DELIVERED)
        if self.crash == "kill":
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                self.ask()
            self.app.program.restart()
        else:
            self.ask()
        self.app.wait_for_rest()
        self.gateway.unreachable = False

    def recover(self) -> None:
        """Let retries and the finisher take turns at random.  More goes wrong for them."""
        self.recovering = True
        if self.point.late:
            self.site.pass_time("1 day")
            self.gateway.remembered.clear()
        for turn in itertools.count():
            assert turn < 60, "the job does not end"
            if (state := self.site.state()) == "completed":
                break
            if state == "parked":
                self.operate()
            else:
                self.site.pass_time("2 minutes")  # longer than a lease, and than most pauses
            if state == "free" or self.random.random() < 0.5:
                self.ask()
            else:
                self.app.send(as_json({}), "/finish")
            self.app.wait_for_rest()
        self.app.wire.reset()
        self.ask()

    def operate(self) -> None:
        """Do as the runbook says: look in the gateway's ledger for a call whose outcome is open."""
        assert self.point.late, "the job is parked before its deadline"
        try:
            self.site.operate("idem_job_retry")
        except psycopg.Error:
            step = self.site.job().step
            self.site.operate("idem_job_resolve", step,
                              json.dumps({"id": step}) if step in self.gateway.ledger else None)

    def run(self) -> None:
        self.interrupt()
        self.recover()
        last = self.answers[-1]
        ending = last.status, self.gateway.ledger, self.site.notes()
        assert ending == ENDINGS[self.point.in_stock], "the answer, ledger and rows disagree"
        assert all(answer.status in (409, 503) or answer.repeats(last) for answer in self.answers)


def points(app: Application) -> list[Point]:
    """Every point of an order that is in stock, and of one that is not."""
    found = []
    for in_stock in ENDINGS:
        undisturbed = Trial(app, Point(in_stock, -1, "", False, False), "cut", "")
        undisturbed.interrupt()
        assert undisturbed.answers[0].status == ENDINGS[in_stock][0]
        found += [Point(in_stock, event, label, after, late)
                  for event, label in enumerate(undisturbed.events)
                  for after in (False, True) for late in (False, True)]
    return found


def sweep(app: Application, chosen: list[Point], crash: str, seed: str) -> None:
    for point in chosen:
        trial = Trial(app, point, crash, seed)
        try:
            trial.run()
        except AssertionError as error:
            events = "\n".join(trial.events)
            raise AssertionError(f"{crash} at {point}, seed {seed!r}: {error}\n{events}") from error
