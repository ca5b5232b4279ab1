"""Headers as Node, PHP, ASGI and WSGI hand them over, wherever headers are taken."""

import dataclasses
import hashlib

import pytest
from psycopg.types.json import Jsonb

from support.deliveries import PROVIDERS, deliver
from support.errors import raises
from support.sql import value

SERVERS_OWN = {"REQUEST_METHOD": "POST", "SERVER_PORT": 443, "wsgi.version": [1, 0],
               "wsgi.multithread": True, "wsgi.input": {}, "wsgi.errors": None,
               "gunicorn.socket": [{"fd": 9}, ["::1", 443]]}


def environment(headers):
    return SERVERS_OWN | {"HTTP_" + name.upper().replace("-", "_"): text
                          for name, text in headers.items()}


def replayed(db, headers):
    with db.transaction(force_rollback=True):
        db.execute("SELECT idem_reserve('s', 'k', '')")
        db.execute("SELECT idem_complete('s', 'k', 200, '', %s)", (Jsonb(headers),))
        return value(db, "SELECT headers FROM idem_reserve('s', 'k', '')")


def cache_key(db, headers, vary="{Authorization,Accept-Language,Content-Type,X-Count}"):
    return value(db, "SELECT idem_cache_key('/a', %s, %s)", Jsonb(headers), vary)


def test_each_shape_is_read_as_the_plain_object(db):
    for given, plain in [
        ({"X-Count": 17}, {"x-count": "17"}),
        ({"x-count": [1.5, "2", True, None], "x-gone": None}, {"x-count": ["1.5", "2", "true"]}),
        ([], {}),
        ([["X-Count", 2], ["authorization", "a"], ["x-count", "1"], ["x-count", ["3"]]],
         {"authorization": "a", "x-count": ["2", "1", "3"]}),
    ]:
        assert replayed(db, given) == plain
        assert cache_key(db, given) == cache_key(db, plain)


def test_pairs_are_held_to_the_rules_of_a_stored_response(db):
    assert replayed(db, [["Set-Cookie", "a=1"], ["Connection", "x-hop"], ["x-hop", 1]]) == {}
    for headers in ([["x-a", "1\r\nx-b: 2"]], [["x a", "1"]], environment({})):
        with raises("22023"):
            replayed(db, headers)


def test_other_shapes_are_refused(db):
    whole_request = {"http_version": "1.1", "headers": [["authorization", "a"]]}
    for headers in ("a: 1", 1, None, ["a", "1"], [["a"]], [["a", "1", "2"]], [[1, "a"]],
                    [{"name": "a", "value": "1"}], [["a", {}]], {"a": [["1"]]}, {"a": 10 ** 64},
                    {"headers": {"authorization": "a"}}, whole_request):
        with raises("22023"):
            replayed(db, headers)
        with raises("22023"):
            cache_key(db, headers)
        with raises("22023"):
            dataclasses.replace(deliver("github"), headers=headers).verify(db)


def test_the_cache_key_of_plain_headers_is_fixed(db):
    parts = [b"/a", b"accept-language", b"pt-br,en,", b"authorization", b"Bearer x, ",
             b"content-type", b"", b"x-count", b""]
    framed = b"".join(len(part).to_bytes(4, "big") + part for part in parts)
    for before, after in (("", ""), ("", "\r\n"), ("\n", " \r"), ("\t", "\n")):
        headers = {"Authorization": f"{before}Bearer x{after}",
                   "Accept-Language": f"{before}pt-BR, en{after}"}
        assert cache_key(db, headers) == hashlib.sha256(b"idem-ck1" + framed).hexdigest()


def test_an_environment_gives_each_user_a_key(db):
    alice = environment({"authorization": "alice", "accept-language": "pt-BR, en"})
    requests = [environment({}), alice, alice | {"HTTP_AUTHORIZATION": "bob"},
                alice | {"HTTP_ACCEPT_LANGUAGE": "en"}, alice | {"CONTENT_TYPE": "text/csv"}]
    assert len({cache_key(db, request) for request in requests}) == len(requests)
    assert cache_key(db, alice) == cache_key(
        db, alice | {"HTTP_ACCEPT_LANGUAGE": "pt-br,en", "HTTP_DATE": "now", "SERVER_PORT": 80})


def test_a_name_of_the_environment_cannot_pose_as_the_plain_one(db):
    posing = {"REQUEST_METHOD": "GET", "HTTP_AUTHORIZATION": "alice"}
    requests = [{}, {"Authorization": "alice"}, {"Authorization": "bob"}, posing,
                {"Authorization": ["bob", "alice"]}, posing | {"Authorization": "bob"}]
    assert len({cache_key(db, request) for request in requests}) == len(requests)

    delivery = deliver("github").with_headers({"HTTP_X_GITHUB_DELIVERY": "evt_2"})
    assert delivery.handle(db)[:2] == ("new", "evt_1")
    assert delivery.with_headers({"x-github-delivery": None}).handle(db).outcome == "invalid"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_webhooks_are_received_in_each_shape(db, provider):
    good = deliver(provider)
    numbers = {name: int(text) if text.isdigit() else text for name, text in good.headers.items()}
    results = [dataclasses.replace(good, headers=headers).handle(db)[:2] for headers in (
        environment(good.headers), list(good.headers.items()), numbers | {"x-count": 17}, [])]
    assert results == [("new", "evt_1"), ("duplicate", "evt_1"), ("duplicate", "evt_1"),
                       ("invalid", None)]
