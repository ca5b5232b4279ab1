"""A signed event takes effect once, and an event that failed can be delivered again."""

import hmac

import pytest

from caller import Body

pytestmark = pytest.mark.usefixtures("ours")

# No serializer writes it so, and the signature is of these bytes.
EVENT = Body("application/json", '{ "note" : "café",\r\n "n": 1.0 }\n'.encode())


def deliver(app, secret=b"conformance", **options):
    signature = "sha256=" + hmac.digest(secret, EVENT.data, "sha256").hex()
    return app.start(EVENT, "/webhook", authorization=None, idempotency_key=None,
                     x_github_delivery=app.site.key, x_hub_signature_256=signature, **options)


def test_an_event_is_handled_once(app, site):
    with site.gate():
        call = deliver(app, do="wait")
        app.wait_for_gate()
        assert deliver(app).answer().status == 409
    first = call.answer()
    assert first.status == 200 and deliver(app).answer().repeats(first)
    assert site.notes() == ["café"]


def test_a_wrong_signature_is_refused(app, site):
    assert deliver(app, b"another").answer().status in (400, 401)
    assert (site.notes(), site.stored()) == ([], None)


@pytest.mark.parametrize("switch", ["throw", "status-503", "fail-commit"])
def test_an_event_that_failed_is_new_again(app, site, switch):
    assert deliver(app, do=switch).answer().status >= 500
    assert site.notes() == []
    assert deliver(app).answer().status == 200
    assert site.notes() == ["café"]
