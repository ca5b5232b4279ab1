"""However a job ends, what its caller was told is what happened."""

import pytest

from caller import as_json
from harness import wait_until
from job_scripts import BEGIN, FORBID, THROW, call, checkout, pay, straight, transaction
from wire import Fate

pytestmark = pytest.mark.usefixtures("ours")

CHARGE_AND_PAY = call("charge"), BEGIN, pay("order")


def assert_is_over(app, first, **named):
    """Whatever would now succeed, neither the finisher nor a retry runs the job again."""
    gateway = app.site.gateway
    gateway.script = checkout
    app.site.lapse()
    app.finish()
    again = app.order(**named)
    assert again.repeats(first) and again.headers["idempotent-replayed"] == "true"
    assert again.headers.get("location") == first.headers.get("location")
    assert again.headers["content-type"] == first.headers["content-type"]
    assert len(gateway.inputs) == 1


@pytest.mark.parametrize("status", [201, 402])
def test_a_final_status_commits_the_rows(app, site, gateway, status):
    gateway.script = straight(*CHARGE_AND_PAY, status=status)
    first = app.order(x_request_id="first")
    assert (first.status, first.headers["location"]) == (status, "/orders/1")
    assert site.notes() == ["order"]
    assert "x-request-id" not in site.stored().headers
    assert_is_over(app, first)


@pytest.mark.cores
def test_a_job_needs_no_step(app, site, gateway):
    gateway.script = straight(BEGIN, pay("order"))
    first = app.order()
    assert (first.status, site.notes()) == (201, ["order"])
    assert_is_over(app, first)


@pytest.mark.parametrize("actions, returned, status", [
    ([], 403, 403), ([BEGIN, pay("order")], 409, 409), ([], 502, 502), ([THROW], 201, 500),
    ([FORBID], 201, 403)], ids=["403", "409-with-rows", "502", "throw", "throw-http"])
def test_a_job_that_has_done_nothing_ends_as_a_handler(app, site, gateway, actions, returned,
                                                       status):
    gateway.script = straight(*actions, status=returned)
    assert app.order().status == status
    assert (site.state(), site.notes()) == ("free", [])

    gateway.script = checkout
    site.lapse()
    app.finish()
    assert gateway.calls == []
    assert app.order(body=as_json({"note": "fine"})).status == 201


@pytest.mark.parametrize("done, switch, kept", [
    ([call("charge")], None, []), ([transaction("step", pay("step"))], None, ["step"]),
    ([], "write", ["input"])], ids=["call", "transaction", "input"])
def test_a_refusal_after_some_work_is_stored_without_its_rows(app, site, gateway, done, switch,
                                                              kept):
    gateway.script = straight(*done, BEGIN, pay("order"), status=403)
    first = app.order(do=switch)
    assert (first.status, site.notes()) == (403, kept)
    assert_is_over(app, first)


@pytest.mark.cores
def test_a_refusal_in_a_later_attempt_is_stored(app, site, gateway):
    gateway.script = straight(THROW)
    assert app.order(do="write").status == 503
    gateway.script = straight(status=403)
    assert (app.order(do="write").status, site.state()) == (403, "completed")
    assert site.notes() == ["input"]


@pytest.mark.parametrize("error", [THROW, FORBID], ids=["throw", "throw-http"])
def test_an_exception_after_a_call_is_503_and_is_logged(app, site, gateway, error):
    logged = len(app.program.log())
    gateway.script = straight(*CHARGE_AND_PAY, error)
    assert app.order().problem() == (503, "waiting")
    assert (site.state(), site.notes()) == ("waiting", [])
    if error is THROW:
        assert "as the test asked" in site.job().error
        app.wait_for_log("as the test asked", logged)

    gateway.script = straight(*CHARGE_AND_PAY)
    app.finish()
    assert (site.state(), site.notes(), gateway.steps()) == ("completed", ["order"], ["charge"])
    again = app.order()
    assert (again.status, again.headers["location"]) == (201, "/orders/1")
    assert again.headers["content-type"].startswith("application/json")


@pytest.mark.cores
def test_a_5xx_after_a_call_is_sent_and_the_job_waits(app, site, gateway):
    gateway.script = straight(*CHARGE_AND_PAY, status=502)
    first = app.order()
    assert (first.status, first.json()[0]) == (502, {"id": "charge-1"})
    assert (site.state(), site.notes()) == ("waiting", [])


@pytest.mark.cores
@pytest.mark.parametrize("done", [[], [call("charge")]], ids=["free", "stored"])
def test_a_refusal_that_is_not_on_record_is_not_sent(app, gateway, done):
    gateway.script = straight(*done, status=403)
    app.wire.doom("job_fail", Fate.CUT_BEFORE, times=9)
    assert app.order().problem() == (503, "unavailable")


@pytest.mark.parametrize("switch, status, state, notes", [
    ("status-403", 403, "free", []), ("throw", 500, "free", []),
    ("status-200", 200, "completed", ["input"])], ids=["refusal", "throw", "final"])
def test_input_can_stop_the_request(app, site, gateway, switch, status, state, notes):
    assert app.order(do=switch).status == status
    assert (site.state(), site.notes(), gateway.inputs) == (state, notes, [])


@pytest.mark.cores
@pytest.mark.parametrize("finisher", [False, True], ids=["route", "finisher"])
def test_the_routes_own_final_counts(app, site, gateway, finisher):
    gateway.script = straight(*CHARGE_AND_PAY, status=409)
    if finisher:
        gateway.fail_next("charge")
        assert app.order("/jobs/brief").status == 503
        app.finish()
    assert app.order("/jobs/brief").status == 409
    assert (site.state(), site.notes()) == ("completed", ["order"])


def test_a_client_that_hangs_up_does_not_stop_the_job(app, site, gateway):
    app.hold("authorize").hang_up()
    assert app.order().status == 409
    gateway.released.set()
    wait_until(site.notes)
    assert (app.order().status, len(gateway.inputs)) == (201, 1)
