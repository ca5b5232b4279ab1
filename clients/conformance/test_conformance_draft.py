"""The IETF draft's contract, and who a key belongs to."""

import pytest

from applications import PAYMENT
from caller import Body, as_json


def test_a_retry_gets_the_first_response(app, site):
    first = app.send()
    assert (first.status, first.json()["note"]) == (201, "rent")
    assert app.retry().repeats(first)
    assert site.notes() == ["rent"]


def test_a_replay_has_the_handlers_headers(app):
    first, again = app.send(), app.retry()
    assert first.headers["location"] == f"/payments/{first.json()['id']}"
    assert first.headers["link"] == "</a>, </b>"
    for name in "content-type", "location", "link":
        assert again.headers.get(name) == first.headers[name]


def test_a_replay_has_nothing_of_the_first_delivery(app):
    first = app.send(origin="https://shop.example", x_request_id="first")
    assert first.headers["set-cookie"].startswith("seen=")
    assert first.headers["access-control-allow-origin"] == "https://shop.example"
    assert first.headers["x-request-id"] == "first"

    assert app.retry(x_request_id="second").headers["x-request-id"] == "second"
    again = app.send()
    assert again.repeats(first)
    assert not {"set-cookie", "access-control-allow-origin", "x-request-id"} & set(again.headers)


def test_a_replay_has_no_credentials_and_no_cors(app, site, ours):
    private = {"authorization", "www-authenticate", "authentication-info",
               "access-control-expose-headers"}
    first, again = app.send(do="headers"), app.send()
    assert [first.headers.get(name) for name in private] == ["first"] * 4
    assert first.headers["x-kept"] == again.headers["x-kept"] == "first"
    assert not private & {*again.headers, *site.stored().headers}


def test_only_a_replay_is_marked(app, ours):
    assert [app.send().headers.get("idempotent-replayed") for _ in range(2)] == [None, "true"]


@pytest.mark.parametrize("other", [{"body": as_json({"note": "fine"})},
                                   {"target": "/payments?notify=1"}, {"method": "PATCH"}],
                         ids=["body", "query", "method"])
def test_the_key_with_another_request_is_422(app, site, other):
    first = app.send()
    assert app.retry(**other).status == 422
    assert app.send().repeats(first)
    assert site.notes() == ["rent"]


def test_a_retry_beside_the_first_request_is_409(app, site):
    with site.gate():
        first = app.start(do="wait")
        app.wait_for_gate()
        assert app.send().status == 409
    assert first.answer().status == 201
    assert site.notes() == ["rent"]


def test_a_missing_key_is_400(app, site):
    assert app.send(idempotency_key=None).status == 400
    assert site.notes() == []


def test_a_malformed_key_is_400(app, site):
    keys = ["", '"open', "k" * 300, ["one", "two"], "clé"]
    assert [app.send(idempotency_key=key).status for key in keys] == [400] * 5
    assert site.notes() == []


@pytest.mark.first_core
def test_a_quoted_key_is_the_bare_one(app, site):
    first = app.send(idempotency_key=f'"{site.key}"')
    assert first.status == 201
    assert app.retry().repeats(first)


@pytest.mark.cores
def test_a_key_stays_text(app, site):
    key = site.key + "';--%s$1:name"
    first = app.send(idempotency_key=key)
    assert first.status == 201
    assert app.retry(idempotency_key=key).repeats(first)


def test_a_safe_method_needs_no_key(app):
    assert app.send(None, method="GET", idempotency_key=None).status == 200


def refusals(app, target, key):
    """A 400, a 409 and a 422."""
    invalid = app.send(target=target, idempotency_key=key)
    with app.site.gate():
        first = app.start(target=target, do="wait")
        app.wait_for_gate()
        in_progress = app.send(target=target)
    assert first.answer().status == 201
    answers = invalid, in_progress, app.send(as_json({"note": "fine"}), target)
    assert [answer.status for answer in answers] == [400, 409, 422]
    assert in_progress.headers["retry-after"] == "1"
    return answers


def test_a_refusal_is_a_problem(app, ours):
    answers = refusals(app, "/payments", None)
    codes = [answer.problem()[1] for answer in answers]
    assert codes == ["key_missing", "in_progress", "key_reused"]
    assert all("Idempotency-Key" in answer.json()["detail"] for answer in answers)


def test_an_application_can_shape_the_refusals(app, ours):
    for answer in refusals(app, "/options", ""):
        assert answer.headers["content-type"].startswith("application/json")
        assert "Idempotency-Key" in answer.json()["error"]["message"]


def test_a_replayed_error_is_not_shaped(app, ours):
    first = app.send(target="/options", do="status-409")
    assert (first.status, first.json()["note"]) == (409, "rent")
    assert app.send(target="/options").repeats(first)


def test_a_key_can_be_optional(app, site, ours):
    assert [app.send(target="/options", idempotency_key=None).status for _ in range(2)] == [201] * 2
    assert site.notes() == ["rent"] * 2


def test_a_request_without_a_key_needs_no_scope(app, site, ours):
    assert app.send(target="/options", idempotency_key=None, authorization=None).status == 201
    assert app.send(target="/options", authorization=None).status in (401, 403, 500)
    assert (site.notes(), site.stored()) == (["rent"], None)


def test_two_users_with_one_key_both_pay(app, site):
    first, other = app.send(), app.retry(authorization="Bearer 2")
    assert (first.status, other.status) == (201, 201)
    assert site.notes() == ["rent"] * 2
    assert app.retry(authorization="Bearer 2").repeats(other)


def test_a_revoked_token_gets_no_replay(app):
    assert app.send().status == 201
    assert app.send(authorization="Bearer 1.revoked").status == 401


def test_an_empty_scope_is_refused(app, site, ours):
    assert app.send(authorization="Bearer nobody").status in (401, 403, 500)
    assert (site.notes(), site.stored()) == ([], None)


@pytest.mark.parametrize("refused, statuses", [
    ({"authorization": None}, [401]), ({"body": as_json({"note": []})}, [400, 422]),
    ({"body": Body("application/json", PAYMENT.data[:-1])}, [400, 422])],
    ids=["authentication", "validation", "parsing"])
def test_a_request_that_the_framework_refuses_keeps_no_key(app, site, refused, statuses):
    assert app.send(**refused).status in statuses
    assert app.send().status == 201
    assert site.notes() == ["rent"]


def test_keys_of_other_origins_replay(app, site, ours):
    site.db.execute("""SELECT idem_import('user-1', 'text', 200, 'café', '{"x-old": ["a", "b"]}'),
                              idem_import('user-1', 'bare', 202) AS bare""")
    text, bare = app.send(idempotency_key="text"), app.send(idempotency_key="bare")
    assert (text.status, text.body.decode(), text.headers["x-old"]) == (200, "café", "a, b")
    assert (bare.status, bare.body) == (202, b"")
    assert site.notes() == []
