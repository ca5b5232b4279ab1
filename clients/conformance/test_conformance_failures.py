"""Whatever goes wrong, a payment is made once, and a success that was sent is stored."""

import time

import pytest

from caller import as_json
from discovery import ON_PEERS
from harness import wait_until
from support.sql import value
from support.threads import together


def assert_retry_pays(app):
    """The first try left nothing, so its retry is a new request."""
    app.wait_for_rest()
    assert app.site.notes() == []
    assert app.retry().status == 201
    assert app.site.notes() == ["rent"]


@pytest.mark.parametrize("status", [200, 204, 303, 402])
def test_a_final_status_is_stored(app, site, status):
    first = app.send(do=f"status-{status}")
    assert first.status == status
    assert app.retry().repeats(first)
    assert site.notes() == ["rent"]


@pytest.mark.parametrize("switch, status", [
    ("status-400", 400), ("status-409", 409), ("status-503", 503), ("throw", 500),
    ("throw-http", 403)])
def test_an_error_rolls_back_and_frees_the_key(app, switch, status):
    assert app.send(do=switch).status == status
    assert_retry_pays(app)


@pytest.mark.parametrize("switch", ["fail-commit", "disconnect", "disconnect-commit"])
def test_a_failed_transaction_is_a_5xx_with_nothing_of_the_201(app, switch):
    failed = app.send(do=switch)
    assert failed.status in ([500] if switch == "fail-commit" else [500, 503])
    assert not {"location", "link", "set-cookie"} & set(failed.headers)
    assert b'"note":' not in failed.body
    assert_retry_pays(app)


@pytest.mark.parametrize("switch", ["swallow", "commit", "rollback", "huge"])
def test_a_handler_cannot_send_a_success_that_is_not_stored(ours, app, site, switch):
    first = app.send(do=switch)
    if first.status == 201:
        assert site.notes() == ["rent"]
        assert app.retry().repeats(first)
        assert site.notes() == ["rent"]
    else:
        assert first.status == 500
        assert_retry_pays(app)


@pytest.mark.parametrize("switch", ["throw", "status-400", "swallow", "fail-commit"])
def test_a_request_without_a_key_is_as_atomic(app, site, ours, switch):
    assert app.send(target="/options", idempotency_key=None, do=switch).status >= 400
    assert site.notes() == []


def test_no_byte_leaves_before_the_commit(app, site):
    with site.gate():
        call = app.start(do="wait-commit")
        app.wait_for_gate()
        assert call.is_silent()
    assert call.answer().status == 201


@pytest.mark.first_core("extension")
def test_a_kill_leaves_nothing_before_the_commit_and_the_response_after_it(app, site):
    """The application is frozen while its COMMIT runs, so that it never learns the result."""
    early = {"body": as_json({"note": "early"}), "idempotency_key": site.key + "-early"}
    with site.gate():
        calls = [app.start(**early, do="wait"), app.start(do="wait-commit")]
        app.wait_for_gate(2)
        app.freeze()
    try:
        wait_until(site.notes)
    finally:
        app.program.restart()
    for call in calls:
        with pytest.raises(ConnectionError):
            call.answer()

    assert app.retry().json() == {"id": value(site.db, "SELECT id FROM payments"), "note": "rent"}
    assert app.retry(**early).status == 201
    assert site.notes() == ["rent", "early"]


def test_a_client_that_hangs_up_changes_nothing(app, site):
    with site.gate():
        call = app.start(do="wait")
        app.wait_for_gate()
        call.hang_up()
        time.sleep(0.1)  # for the application to notice
        assert app.send().status == 409
    wait_until(site.notes)
    assert app.retry().json()["id"] == value(site.db, "SELECT id FROM payments")
    assert site.notes() == ["rent"]


@pytest.mark.cores
def test_the_pool_recovers_from_twenty_that_hang_up(app, site):
    keys = [f"{site.key}-{number}" for number in range(20)]
    with site.gate():
        calls = [app.start(as_json({"note": key}), do="wait", idempotency_key=key) for key in keys]
        app.wait_for_gate()
        for call in calls:
            call.hang_up()
    for key in keys:
        assert app.retry(as_json({"note": key}), idempotency_key=key).status == 201
    assert sorted(site.notes()) == sorted(keys)


@pytest.mark.cores
def test_a_late_write_lands_in_no_transaction(ours, app, site):
    """Both connections are in other requests' transactions when the handler writes again."""
    assert app.send(do="timeout").status == 504
    with site.gate():
        others = app.fill_pool()
        time.sleep(0.25)
    assert [call.answer().status for call in others] == [201, 201]
    app.wait_for_rest()
    assert site.notes() == ["other"] * 2


@pytest.mark.cores
def test_a_pool_of_two_serves_fifty_at_once(app, site):
    calls = [app.start(idempotency_key=f"{site.key}-{number}") for number in range(50)]
    assert [call.answer().status for call in calls] == [201] * 50
    assert len(site.notes()) == 50


@pytest.mark.cores
def test_twenty_copies_at_once_pay_once(app, site):
    answers = together(lambda _: app.retry(), range(20))
    assert answers[0].status == 201
    assert all(answer.repeats(answers[0]) for answer in answers)
    assert site.notes() == ["rent"]


@pytest.mark.cores
def test_the_application_outlives_its_idle_connections(app, site):
    first = app.send()
    app.wait_for_rest()
    app.drop_connections()
    # Each of the two dead connections may fail one request.  Only a peer may answer 500.
    answers = [app.retry() for _ in range(3)]
    assert all(ON_PEERS and answer.status == 500 or answer.repeats(first) for answer in answers)
    assert answers[2].repeats(first)


def test_work_after_the_commit_sees_it_and_runs_once(ours, app, site, gateway):
    gateway.hold_next("after", 500)
    call = app.start(do="after")
    wait_until(gateway.steps)
    assert site.notes() == ["rent"]
    gateway.released.set()
    first, again = call.answer(), app.send(do="after")
    assert first.status == 201 and again.repeats(first)
    assert (gateway.steps(), site.notes()) == (["after"], ["rent"])


@pytest.mark.cores
def test_a_write_outside_survives_the_rollback(ours, app, site):
    assert app.send(do="outside").status == 500
    assert (site.notes(), site.stored()) == (["audit"], None)


@pytest.mark.cores
@pytest.mark.parametrize("setting", ["role clerk", "search_path pg_catalog"])
def test_a_handler_may_change_its_role_and_search_path(ours, app, site, setting):
    first = app.send(do=f"set {setting}")
    assert first.status == 201 and app.send().repeats(first)
    assert site.notes() == ["rent"]
