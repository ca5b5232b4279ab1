"""The options "header", "request" and "final", and "once"."""

import pytest

from caller import as_json
from support.sql import value

pytestmark = pytest.mark.usefixtures("ours")


def custom(app, **members):
    return app.send(as_json({"note": "rent", **members}), "/custom", idempotency_key=None,
                    x_idempotency_key=app.site.key)


def test_a_route_can_name_its_header(app, site):
    assert app.send(target="/custom").problem() == (400, "key_missing")
    first = custom(app)
    assert first.status == 201 and custom(app).repeats(first)
    assert site.notes() == ["rent"]


def test_a_route_can_say_what_counts_as_the_request(app, site):
    first = custom(app, card="4242", sent_at=1)
    assert first.status == 201 and custom(app, card="4242", sent_at=2).repeats(first)
    assert custom(app, note="fine").status == 422
    assert site.stored().fingerprint == value(
        site.db, """SELECT idem_fingerprint('{"note": "rent"}'::text, 'POST /custom')""")


def test_final_can_see_the_body(app, site):
    first = custom(app, note="errors")
    assert (first.status, first.json()["note"]) == (201, "errors")
    assert (site.notes(), site.stored()) == ([], None)


def once(app, **named):
    return app.send(target="/once", **named)


@pytest.mark.cores
def test_once_runs_the_work_once(app, site):
    with site.gate():
        call = app.start(target="/once", do="wait")
        app.wait_for_gate()
        assert once(app).status == 409
    first = call.answer()
    assert (first.status, first.json()["note"]) == (200, "rent")
    assert once(app).json() == first.json()
    assert once(app, body=as_json({"note": "fine"})).status == 422
    assert site.notes() == ["rent"]


@pytest.mark.cores
@pytest.mark.parametrize("switch", ["throw", "fail-commit"])
def test_once_is_undone_with_its_transaction(app, site, switch):
    assert once(app, do=switch).status >= 500
    assert (site.notes(), site.stored()) == ([], None)
    assert once(app).status == 200


@pytest.mark.cores
def test_once_needs_none_of_our_functions_on_the_search_path(app, site):
    """A handler that serves a tenant may have set a path that leaves out our schema."""
    def move(source, target):
        for (function,) in site.db.execute(
                """SELECT oid::regprocedure::text FROM pg_proc
                   WHERE proname IN ('idem_reserve', 'idem_http_final')
                     AND pronamespace = %s::regnamespace""", (source,)).fetchall():
            site.db.execute(f"ALTER FUNCTION {function} SET SCHEMA {target}")

    site.db.execute("CREATE SCHEMA IF NOT EXISTS elsewhere")
    move("public", "elsewhere")
    try:
        assert [once(app).status, once(app).status, site.notes()] == [200, 200, ["rent"]]
    finally:
        move("elsewhere", "public")
