"""What the conformance suite cannot show of Django Ninja."""

import itertools

import pytest
from django.db import connection, transaction
from django.test import Client
from django.urls import clear_url_caches, path

from django_site import insert, is_replay, urlpatterns
from pg_idempotency import UsageError

# These need the settings when they are imported.
from django.contrib.auth.models import User
from ninja import NinjaAPI, Router, Schema

from pg_idempotency.ninja import idempotent, leased

names = itertools.count()


class Receipt(Schema):
    id: int


@pytest.fixture
def users():
    return {"token": User(pk=7)}


@pytest.fixture
def router():
    return Router()


@pytest.fixture
def api(users, router):
    api = NinjaAPI(urls_namespace=f"api{next(names)}",
                   auth=lambda request: users.get(request.headers.get("Authorization")))
    api.add_router("", router)
    return api


def send(api):
    if getattr(urlpatterns[0] if urlpatterns else None, "namespace", None) != api.urls_namespace:
        urlpatterns[:] = [path("", api.urls)]
        clear_url_caches()
    return Client().post("/pay", "{}", "application/json",
                         headers={"Idempotency-Key": "k", "Authorization": "token"})


def test_a_value_is_rendered_and_a_revoked_user_gets_no_replay(api, router, users, db):
    @router.post("/pay", response={201: Receipt})
    @idempotent()
    def pay(request):
        insert()
        return {"id": 1, "card": "private"}

    first, second = send(api), send(api)
    assert (first.status_code, first.json(), second.json()) == (201, {"id": 1}, {"id": 1})
    assert is_replay(second)
    assert db.execute("SELECT key FROM idem_inspect('user-7')").fetchall() == [("k",)]
    users.clear()
    assert send(api).status_code == 401


def test_a_value_that_fails_its_schema_commits_nothing(api, router, notes):
    router.post("/pay", response=Receipt)(idempotent()(lambda request: insert() or {"id": "x"}))
    with pytest.raises(ValueError, match="validation error"):
        send(api)
    assert notes() == []


def test_a_job_starts_once_its_url_is_taken_out_of_atomic_requests(api, router, monkeypatch):
    @router.post("/pay")
    @leased("ninja", lambda lease: None)
    def pay(request):
        return {}

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(UsageError, match="non_atomic_requests"):
        send(api)
    (pattern,) = [it for it in urlpatterns[0].url_patterns if it.name == "pay"]
    pattern.callback = transaction.non_atomic_requests(pattern.callback)
    assert send(api).status_code == 204


def test_the_decorator_above_the_operation_is_an_error(router):
    with pytest.raises(UsageError, match="not protected"):
        idempotent()(router.post("/pay")(lambda request: {}))


def test_the_header_and_the_refusals_are_in_the_document(api, router):
    @router.post("/pay", response={201: Receipt})
    @idempotent(header="X-Key")
    def pay(request, note: str):
        pass

    operation = api.get_openapi_schema(path_prefix="/")["paths"]["/pay"]["post"]
    assert [parameter["name"] for parameter in operation["parameters"]] == ["note", "X-Key"]
    assert {str(status) for status in operation["responses"]} == {
        "201", "400", "409", "413", "422", "503"}
