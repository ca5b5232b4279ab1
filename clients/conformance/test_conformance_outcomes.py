"""A call that has thrown may have had its effect.  No job can catch that away."""

import pytest

from job_scripts import BEGIN, Failed, call, caught, pay, respond, straight, transaction
from wire import Fate

pytestmark = [pytest.mark.usefixtures("ours"), pytest.mark.cores]

# What a job might do after it has caught the error, and the status that it then returns.
FALLBACKS = {
    "decline": ([], 402),
    "refusal": ([], 403),
    "success": ([caught(BEGIN), caught(pay("order"))], 201),
    "other-gateway": ([caught(call("other"))], 201),
    "transaction": ([caught(transaction("order", pay("order")))], 201),
}


@pytest.mark.parametrize("case", FALLBACKS)
def test_nothing_follows_a_call_that_has_thrown(app, site, gateway, case):
    actions, status = FALLBACKS[case]
    gateway.script = straight(caught(call("charge")), *actions, status=status)
    gateway.lose_next_answer("charge")
    assert app.order().status == 503
    assert (gateway.steps(), site.notes()) == (["charge"], [])
    assert (site.state(), site.job().step) == ("waiting", "charge")


@pytest.mark.parametrize("fate", [Fate.CUT_BEFORE, Fate.CUT_AFTER], ids=["before", "after"])
@pytest.mark.parametrize("case", ["decline", "other-gateway"])
def test_nothing_follows_a_result_whose_saving_has_failed(app, site, gateway, case, fate):
    actions, status = FALLBACKS[case]
    gateway.script = straight(caught(call("charge")), *actions, status=status)
    app.wire.doom("job_save", fate)
    assert app.order().status == 503
    assert (gateway.steps(), site.stored().status) == (["charge"], None)


def test_a_result_that_cannot_be_saved_is_an_error_that_names_the_step(app, site, gateway):
    app.needs("unsaveable")
    gateway.script = straight(caught(call("charge", unsaveable=True)), caught(call("charge")))
    assert app.order().status == 503
    assert "charge" in gateway.history[0]["error"]
    assert (gateway.steps(), site.stored().status) == (["charge"], None)


def test_the_error_says_where_to_catch_a_decline(app, gateway):
    gateway.script = straight(caught(call("charge")), caught(call("other")))
    gateway.fail_next("charge")
    assert app.order().status == 503
    assert "charge" in gateway.history[1]["error"] and "inside" in gateway.history[1]["error"]


def test_a_job_may_ask_for_the_same_call_again(app, gateway):
    gateway.script = straight(caught(call("charge")), call("charge"), call("ship"))
    gateway.lose_next_answer("charge")
    assert app.order().json()[1] == {"id": "charge-1"}
    assert (gateway.steps(), gateway.ledger) == (["charge", "charge", "ship"], ["charge", "ship"])


def test_an_order_is_never_both_refunded_and_shipped(app, gateway):
    def script(input):
        yield call("charge")
        try:
            yield caught(call("ship"))
        except Failed:
            yield call("refund")
            return respond(402)
        return respond(201)

    gateway.script = script
    gateway.fail_next("ship")
    assert [app.order().status for _ in range(2)] == [503, 201]
    assert gateway.ledger == ["charge", "ship"]


def test_a_failure_that_a_step_returns_is_saved_and_compensated(app, gateway):
    def script(input):
        yield call("charge")
        if "declined" not in (yield call("ship")):
            return respond(201)
        yield call("refund")
        return respond(402)

    gateway.script = script
    gateway.answer_next("ship", {"declined": True})
    gateway.lose_next_answer("refund")
    assert [app.order().status for _ in range(3)] == [503, 402, 402]
    assert gateway.ledger == ["charge", "refund"]
