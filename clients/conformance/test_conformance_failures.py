"""Whatever goes wrong, a payment is made once, and a success that was sent is stored."""

import signal
import time

import pytest

from applications import PYTHON
from caller import as_json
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
def test_a_failed_transaction_is_a_500_with_nothing_of_the_201(app, switch):
    failed = app.send(do=switch)
    assert failed.status == 500
    assert not {"location", "link", "set-cookie"} & set(failed.headers)
    assert b'"note":' not in failed.body
    assert_retry_pays(app)


@pytest.mark.parametrize("switch", ["swallow", "commit", "rollback", "stream", "huge"])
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


def test_a_kill_before_the_commit_leaves_nothing(app, site):
    with site.gate():
        call = app.start(do="wait")
        app.wait_for_gate()
        app.program.restart()
    with pytest.raises(ConnectionError):
        call.answer()
    assert_retry_pays(app)


def test_a_kill_after_the_commit_leaves_the_response(app, site):
    """The application is frozen while its COMMIT runs, so that it never learns the result."""
    with site.gate():
        call = app.start(do="wait-commit")
        app.wait_for_gate()
        app.program.signal(signal.SIGSTOP)
    try:
        wait_until(site.notes)
    finally:
        app.program.restart()
    with pytest.raises(ConnectionError):
        call.answer()

    again = app.retry()
    assert site.notes() == ["rent"]
    assert again.status == 201
    assert again.json() == {"id": value(site.db, "SELECT id FROM payments"), "note": "rent"}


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


def test_the_pool_recovers_from_fifty_that_hang_up(app, site):
    keys = [f"{site.key}-{number}" for number in range(50)]
    with site.gate():
        calls = [app.start(as_json({"note": key}), do="wait", idempotency_key=key) for key in keys]
        app.wait_for_gate()
        for call in calls:
            call.hang_up()
    for key in keys:
        assert app.retry(as_json({"note": key}), idempotency_key=key).status == 201
    assert sorted(site.notes()) == sorted(keys)


def test_a_late_write_lands_in_no_transaction(ours, app, site):
    """Both connections are in other requests' transactions when the handler writes again."""
    assert app.send(do="timeout").status == 504
    with site.gate():
        others = [app.start(as_json({"note": "other"}), do="wait", idempotency_key=site.key + end)
                  for end in "ab"]
        app.wait_for_gate()
        time.sleep(0.25)
    assert [call.answer().status for call in others] == [201, 201]
    app.wait_for_rest()
    assert site.notes() == ["other"] * 2


def test_a_pool_of_two_serves_a_hundred_at_once(app, site):
    calls = [app.start(idempotency_key=f"{site.key}-{number}") for number in range(100)]
    assert [call.answer().status for call in calls] == [201] * 100
    assert len(site.notes()) == 100


def test_twenty_copies_at_once_pay_once(app, site):
    answers = together(lambda _: app.retry(), range(20))
    assert answers[0].status == 201
    assert all(answer.repeats(answers[0]) for answer in answers)
    assert site.notes() == ["rent"]


def test_the_application_outlives_its_idle_connections(app, site):
    first = app.send()
    app.wait_for_rest()
    site.db.execute("""SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
                       WHERE application_name = %s AND datname = current_database()""", (app.name,))
    # Each of the two dead connections may cost a request a 500.
    answers = [app.retry() for _ in range(3)]
    assert all(answer.status == 500 or answer.repeats(first) for answer in answers)
    assert answers[2].repeats(first)


@pytest.mark.parametrize("app", PYTHON, indirect=True)
def test_work_after_the_commit_sees_it_and_runs_once(ours, app, site):
    site.gateway.hold_next("after", 500)
    call = app.start(do="after")
    wait_until(site.gateway.steps)
    assert site.notes() == ["rent"]
    # Django runs its hooks before it answers, and a background task must not delay the answer.
    if app.name == "django":
        site.gateway.released.set()
    first = call.answer()
    site.gateway.released.set()

    again = app.send(do="after")
    assert first.status == 201 and again.repeats(first)
    assert (site.gateway.steps(), site.notes()) == (["after"], ["rent"])
