"""The link from a refusal to the API's documentation."""

import json

from support.deliveries import Delivery
from support.editions import extension_only
from support.errors import raises
from support.sql import row, value

URL = "https://example.com/docs?topic=keys&lang=pt%2DBR#errors"


def set_url(db, url):
    db.execute("SELECT set_config('idempotency.documentation_url', %s, false)", (url,))


def reserve(db, key, body=""):
    return row(db, "SELECT * FROM idem_http_reserve('s', 'POST', '/', %s, %s, lease => '1 h')",
               key, body)


def test_the_contracts_refusals_link_to_it(db, edition):
    def links():
        refusals = [reserve(db, None), reserve(db, '"'), reserve(db, "k"), reserve(db, "k", "2")]
        assert [refusal.status for refusal in refusals] == [400, 400, 409, 422]
        return {(json.loads(refusal.body)["type"], refusal.headers.get("link"))
                for refusal in refusals}

    token = reserve(db, "k").token
    assert links() == {("about:blank", None)}
    set_url(db, URL)
    assert links() == {(URL, f'<{URL}>; rel="describedby"')}

    db.execute("SELECT idem_complete('s', 'k', 201, token => %s)", (token,))
    others = [reserve(db, "k"), Delivery("github", {}, b"").receive(db)]
    if edition == "extension":
        others.append(row(db, "SELECT * FROM idem_api_use('v0')"))
    for other in others:
        assert other.status and "link" not in other.headers and URL not in (other.body or "")


def test_it_cannot_break_a_header_or_a_body(db):
    reserve(db, None)
    for url in ("/a\r\nset-cookie: a=1", "/a>; rel=next", '/a"', "/a\\", "/a b", "/caf\u00e9",
                "/" * 2049):
        with raises("22023"):
            set_url(db, url)
            reserve(db, None)
    set_url(db, "/" * 2048)
    assert json.loads(reserve(db, None).body)["type"] == "/" * 2048


@extension_only
def test_a_bad_one_that_was_set_before_the_library_was_loaded_is_dropped(connect):
    early = connect()
    set_url(early, "/a\r\nset-cookie: a=1")
    assert reserve(early, None).headers == {"content-type": "application/problem+json"}
    assert value(early, "SHOW idempotency.documentation_url") == ""
