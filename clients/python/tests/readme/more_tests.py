"""What the README's own test does not call, with real commits."""

import hmac
import json
import threading
import time

import pytest
import stripe
from django.core.management import call_command
from django.db import connection
from drf_spectacular.generators import SchemaGenerator
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from . import gateway
from .models import Attempt, Payment
from .tasks import record_payment

pytestmark = pytest.mark.usefixtures("real_commits")

reader = InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([reader]))


@pytest.fixture
def post(client, django_user_model):
    """The user and the key are the same in each test, so a key that survived would replay."""
    client.force_login(django_user_model.objects.create(pk=1, username="bob"))
    return lambda url, **data: client.post(url, data, headers={"Idempotency-Key": "k1"})


@pytest.mark.parametrize("url", ["/pay", "/pay_and_tell", "/ninja/payments?amount=4200"])
def test_a_payment_is_made_once(post, url, capsys):
    assert [post(url, amount=amount).status_code for amount in (42, 42, 99)] == [201, 201, 422]
    assert Payment.objects.count() == 1
    assert Attempt.objects.count() == capsys.readouterr().out.count("paid") == ("tell" in url)


def deliver_three_times(client, url, subject):
    body = json.dumps({"id": "evt_1", "data": {"object": subject}})
    now = int(time.time())
    for secret, status in ((b"wrong", 400), (b"whsec_test", 200), (b"whsec_test", 200)):
        signature = hmac.new(secret, f"{now}.{body}".encode(), "sha256").hexdigest()
        answer = client.post(url, body, "application/json",
                             headers={"Stripe-Signature": f"t={now},v1={signature}"})
        assert answer.status_code == status


def test_an_event_is_handled_once(client):
    deliver_three_times(client, "/stripe_event", {"id": "ch_1", "amount": 4200})
    assert Payment.objects.count() == 1


@pytest.fixture
def made():
    gateway.made.clear()
    return gateway.made


def test_a_decline_is_a_402(post, made):
    first, retry = (post("/pay_by_card", amount=42, card="pm_card_declined") for _ in range(2))
    assert (first.status_code, retry.json(), made) == (402, {"declined": "Declined."}, {})
    assert retry["Idempotent-Replayed"] == "true"


def test_a_timeout_is_no_402_and_charges_once(post, made, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stripe, "default_http_client", stripe.RequestsClient(timeout=1))
        assert post("/pay_by_card", amount=42, card="pm_card_slow").status_code == 503
    call_command("idempotency_finish")
    assert post("/pay_by_card", amount=42, card="pm_card_slow").status_code == 201
    assert [payment.charge for payment in Payment.objects.all()] == [f"id_{key}" for key in made]


def test_the_inbox_refunds_once(client, made):
    deliver_three_times(client, "/refund_early", {"charge": "ch_1"})
    for thread in threading.enumerate():
        if thread.name == "pg-idempotency job":
            thread.join()
    assert list(made.values()) == ["/v1/refunds"]


def test_a_task_that_is_delivered_again_runs_once():
    first, again, other = (record_payment.apply([4200], task_id=name).get() for name in "aab")
    assert (first == again != other, Payment.objects.count()) == (True, 2)


def test_outcomes_reach_opentelemetry(post):
    for _ in range(2):
        post("/pay", amount=42)
    (metric,) = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert {("pay", "committed"), ("pay", "replayed")} <= {
        (point.attributes["route"], point.attributes["outcome"])
        for point in metric.data.data_points}


def test_the_header_and_the_refusals_are_in_the_document():
    operations = {path: it["post"] for path, it in SchemaGenerator().get_schema()["paths"].items()}
    assert {path: ([parameter["name"] for parameter in it.get("parameters", [])],
                   "409" in it["responses"]) for path, it in operations.items()} == {
        "/method": (["Idempotency-Key"], True), "/function": (["X-Key"], True),
        "/plain": ([], False)}


def test_every_migrate_installs_again(post):
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_extension WHERE extname = 'idempotency'")
        cursor.execute("DROP EXTENSION idempotency" if cursor.fetchone()[0]
                       else "DROP FUNCTION idem_http_final CASCADE")
    call_command("migrate", verbosity=0)
    assert post("/pay", amount=42).status_code == 201
