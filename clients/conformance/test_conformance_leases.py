"""A lease's steps reach the gateway under the same keys, however often they are interrupted."""

import pytest

from applications import PAYMENT, PYTHON
from caller import as_json
from harness import wait_until
from support.sql import value

pytestmark = pytest.mark.usefixtures("ours")


def charge(app, **options):
    return app.send(target="/charges", **options)


def finish(app):
    assert app.send(as_json({}), "/finish").status == 200


def calls(site, *steps, body=PAYMENT):
    """What the gateway should have seen."""
    return [(step, value(site.db, """
        SELECT idem_downstream_key('user-1', %s, %s, idem_fingerprint(%s, 'POST /charges'))::text
        """, site.key, step, body.data)) for step in steps]


def interrupt(app):
    """Leave a lease that has lapsed after its first step."""
    app.site.gateway.answer_next("capture", 500)
    assert charge(app).status >= 500
    assert app.site.notes() == []


def hold(app, step, status=200):
    """Start a charge, and wait until it is in a step."""
    app.site.gateway.hold_next(step, status)
    call = app.start(target="/charges")
    wait_until(lambda: step in app.site.gateway.steps())
    return call


def test_each_step_runs_once_under_its_own_key(app, site):
    first = charge(app)
    assert first.status == 201 and charge(app).repeats(first)
    assert site.gateway.calls == calls(site, "authorize", "capture")
    assert all(first.json()[step] == {"id": key} for step, key in site.gateway.calls)
    assert site.notes() == ["rent"]


def test_a_decline_is_remembered(app, site):
    site.gateway.answer_next("authorize", 200, {"declined": True})
    assert [charge(app).status for _ in range(2)] == [402, 402]
    assert site.gateway.steps() == ["authorize"]


def test_a_step_holds_the_key_and_no_transaction(app, site):
    call = hold(app, "capture")
    app.wait_for_rest()
    assert (charge(app).status, charge(app, body=as_json({"note": "fine"})).status) == (409, 422)
    finish(app)
    stored = site.stored()
    assert stored.progress == {
        "fingerprint": stored.fingerprint.hex(), "name": "charge", "input": {"note": "rent"},
        "steps": {"authorize": {"id": site.gateway.calls[0][1]}}}
    site.gateway.released.set()
    assert call.answer().status == 201
    assert site.gateway.steps() == ["authorize", "capture"]


@pytest.mark.parametrize("step, steps", [("authorize", ["authorize", "authorize", "capture"]),
                                         ("capture", ["authorize", "capture", "capture"])],
                         ids=["first", "second"])
def test_a_failed_step_ends_the_lease_and_keeps_it(app, site, step, steps):
    site.gateway.answer_next(step, 500)
    assert charge(app).status >= 500
    assert charge(app, body=as_json({"note": "fine"})).status == 422
    assert charge(app).status == 201
    assert (site.gateway.calls, site.notes()) == (calls(site, *steps), ["rent"])


@pytest.mark.parametrize("switch", ["fail-commit", "disconnect"])
def test_a_failed_completion_repeats_no_step(app, site, switch):
    assert charge(app, do=switch).status == 500
    assert site.notes() == []
    site.lapse()
    assert charge(app).status == 201
    assert (site.gateway.steps(), site.notes()) == (["authorize", "capture"], ["rent"])


def test_a_resumed_attempt_that_fails_keeps_the_lease(app, site):
    """It starts no step, as both are done, and the lease is still the only record of them."""
    for _ in range(2):
        assert charge(app, do="fail-commit").status == 500
    assert set(site.stored().progress["steps"]) == {"authorize", "capture"}


def test_a_kill_in_a_step_is_resumed(app, site):
    hold(app, "capture")
    app.program.restart()
    assert charge(app).status == 409
    site.lapse()
    assert charge(app).status == 201
    assert site.gateway.calls == calls(site, "authorize", "capture", "capture")
    assert site.notes() == ["rent"]


@pytest.mark.parametrize("step", ["authorize", "capture"])
def test_an_attempt_that_was_overtaken_is_409(app, site, step):
    slow = hold(app, step)
    site.lapse()
    fast = charge(app)
    site.gateway.released.set()
    assert (fast.status, slow.answer().status) == (201, 409)
    assert charge(app).repeats(fast)
    assert (len(site.gateway.calls), site.notes()) == (3, ["rent"])


def test_a_client_that_hangs_up_does_not_stop_the_steps(app, site):
    hold(app, "authorize").hang_up()
    assert charge(app).status == 409
    site.gateway.released.set()
    wait_until(site.notes)
    assert charge(app).json()["authorize"] == {"id": "held"}


def test_a_step_whose_result_is_null_is_done(app, site):
    site.gateway.answer_next("capture", 200, None)
    assert charge(app, do="fail-commit").status == 500
    site.lapse()
    assert charge(app).json()["capture"] is None
    assert site.gateway.steps() == ["authorize", "capture"]


def test_a_key_that_is_used_again_has_other_downstream_keys(app, site):
    assert charge(app).status == 201
    site.db.execute("SELECT idem_forget('user-1', %s)", (site.key,))
    assert charge(app, body=as_json({"note": "fine"})).status == 201
    assert len({key for _, key in site.gateway.calls}) == 4


def test_a_pool_of_two_serves_twenty_leases_at_once(app, site):
    started = [app.start(target="/charges", idempotency_key=str(number)) for number in range(20)]
    assert [call.answer().status for call in started] == [201] * 20
    assert len(site.notes()) == 20


def test_the_finisher_completes_an_abandoned_lease(app, site):
    interrupt(app)
    site.gateway.answer_next("capture", 500)
    finish(app)
    assert site.notes() == []
    finish(app)
    assert site.notes() == ["rent"]
    assert charge(app).headers["idempotent-replayed"] == "true"
    assert site.gateway.calls == calls(site, "authorize", "capture", "capture", "capture")


def take_lease(site, progress, target="/charges"):
    """Leave a lapsed lease as another program would."""
    site.db.execute("""
        SELECT idem_checkpoint('user-1', key, token, %s, '0')
        FROM idem_http_reserve('user-1', 'POST', %s, %s, %s, lease => '1 min')
        """, (as_json(progress).data.decode(), target, site.key, PAYMENT.data))


def test_the_finisher_leaves_other_leases_alone(app, site):
    take_lease(site, {"name": "refund", "input": {"note": "rent"}, "steps": {}})
    before = site.stored()
    finish(app)
    assert (site.stored(), site.gateway.calls) == (before, [])


@pytest.mark.parametrize("target", ["/payments", "/charges"])
def test_a_route_does_not_start_afresh_on_another_jobs_lease(app, site, target):
    """A deploy has changed the route.  Its new code would not know what the old one had charged."""
    progress = {"name": "older", "input": {"note": "rent"}, "steps": {"pay": {"id": 1}}}
    take_lease(site, progress, target)
    assert app.send(target=target).status == 500
    assert (site.stored().progress, site.gateway.calls, site.notes()) == (progress, [], [])


def test_a_lease_without_a_fingerprint_keeps_its_downstream_keys(app, site):
    take_lease(site, {"name": "charge", "input": {"note": "saved"}, "steps": {}, "other": 7})
    interrupt(app)
    progress = site.stored().progress
    assert progress["other"] == 7 and "fingerprint" not in progress
    assert charge(app).status == 201
    assert site.notes() == ["saved"]
    assert site.gateway.calls == [
        (step, value(site.db, "SELECT idem_downstream_key('user-1', %s, %s)::text", site.key, step))
        for step in ("authorize", "capture", "capture")]


def test_any_adapter_goes_on_from_anothers_lease(app, site):
    other = site.application("express" if app.name in PYTHON else "django")
    interrupt(other)
    first = charge(app)
    assert first.status == 201 and charge(other).repeats(first)
    assert site.gateway.calls == calls(site, "authorize", "capture", "capture")


def test_any_finisher_completes_anothers_lease(app, site):
    other = site.application("fastify" if app.name in PYTHON else "fastapi")
    interrupt(other)
    finish(app)
    assert site.notes() == ["rent"]
    again = charge(other)
    assert (again.status, again.json()["note"]) == (201, "rent")
    assert again.headers["content-type"].startswith("application/json")
    assert site.gateway.calls == calls(site, "authorize", "capture", "capture")
