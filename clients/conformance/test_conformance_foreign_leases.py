"""A job that a package of 1.1.0 left open is finished.  Any other lease is left alone."""

import json

import pytest

from applications import PAYMENT
from job_scripts import call, straight
from support.sql import value

pytestmark = [pytest.mark.usefixtures("ours"), pytest.mark.first_core]


def leave_lease(site, progress, target="/jobs"):
    site.db.execute("""
        SELECT idem_checkpoint('user-1', key, token, %s, '0')
        FROM idem_http_reserve('user-1', 'POST', %s, %s, %s, lease => '1 min')
        """, (progress and json.dumps(progress), target, site.key, PAYMENT.data))


def leave_released_job(site, **members):
    """It has authorized.  Its capture has taken effect too, but 1.1.0 kept no record of that."""
    fingerprint = value(site.db, "SELECT idem_fingerprint(%s, 'POST /jobs')", PAYMENT.data)
    leave_lease(site, {"fingerprint": fingerprint.hex(), "name": "order",
                       "input": {"note": "saved"}, "steps": {"authorize": {"id": "old"}},
                       **members})
    site.gateway.remembered[site.downstream_key("capture", PAYMENT.data)] = {"id": "in flight"}


@pytest.mark.parametrize("finisher", [False, True], ids=["retry", "finisher"])
def test_a_released_job_is_finished_with_the_same_downstream_keys(app, site, gateway, finisher):
    leave_released_job(site)
    if finisher:
        app.finish()
        assert site.state() == "completed"
    assert app.order().json() == {"authorize": {"id": "old"}, "capture": {"id": "in flight"}}
    assert (gateway.inputs, gateway.ledger, site.notes()) == ([{"note": "saved"}], [], ["order"])


def test_a_released_job_without_a_fingerprint_keeps_the_older_keys(app, site, gateway):
    leave_lease(site, {"name": "order", "input": {"note": "saved"}, "steps": {}})
    assert app.order().status == 201
    assert gateway.calls == [
        (step, value(site.db, "SELECT idem_downstream_key('user-1', %s, %s)::text", site.key, step))
        for step in ("authorize", "capture")]


def test_a_released_job_past_the_deadline_is_parked(app, site, gateway):
    leave_released_job(site)
    site.pass_time("1 day")
    app.finish()
    assert (site.state(), gateway.calls) == ("parked", [])


def test_a_released_job_is_not_refused_while_a_call_may_be_in_flight(app, site, gateway):
    leave_released_job(site)
    gateway.script = straight(call("authorize"), status=403)
    assert app.order().status == 409
    assert site.stored().status is None


@pytest.mark.parametrize("released", [False, True], ids=["new", "converted"])
def test_a_process_of_the_release_does_not_know_the_jobs_name(app, site, gateway, released):
    if released:
        leave_released_job(site)
    gateway.fail_next("capture")
    assert app.order().status == 503
    assert site.stored().progress["name"] != "order"


@pytest.mark.parametrize("target", ["/payments", "/jobs"])
@pytest.mark.parametrize("progress", [None, {"charged": "ch_1"},
                                      {"name": "older", "input": {}, "steps": {"pay": 1}}],
                         ids=["bare", "hand-written", "other-job"])
def test_a_lease_that_other_code_began_is_never_taken(app, site, gateway, progress, target):
    """The route's code would not know what the other code had charged."""
    leave_lease(site, progress, target)
    before = site.stored()
    app.finish()
    assert app.send(target=target).status == 500
    assert (site.stored(), gateway.inputs, site.notes()) == (before, [], [])
