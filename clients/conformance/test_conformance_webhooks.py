"""A signed event takes effect once, and an event that failed can be delivered again."""

import pytest

pytestmark = pytest.mark.usefixtures("ours")


def test_an_event_is_handled_once(app, site):
    with site.gate():
        call = app.deliver("/webhook", do="wait")
        app.wait_for_gate()
        assert app.deliver("/webhook").answer().status == 409
    first = call.answer()
    assert first.status == 200 and app.deliver("/webhook").answer().repeats(first)
    assert site.notes() == ["café"]


def test_a_wrong_signature_is_refused(app, site):
    assert app.deliver("/webhook", b"another").answer().status in (400, 401)
    assert (site.notes(), site.stored()) == ([], None)


@pytest.mark.parametrize("switch", ["throw", "status-503", "fail-commit"])
def test_an_event_that_failed_is_new_again(app, site, switch):
    assert app.deliver("/webhook", do=switch).answer().status >= 500
    assert site.notes() == []
    assert app.deliver("/webhook").answer().status == 200
    assert site.notes() == ["café"]
