"""The views that the README's own test does not call, with real commits."""

import hmac
import json
import time

from django.contrib.auth.models import User
from django.test import TransactionTestCase

from .models import Payment


class Views(TransactionTestCase):
    def test_a_payment_is_made_once(self) -> None:
        self.client.force_login(User.objects.create(username="bob"))
        answers = [self.client.post("/pay", {"amount": amount}, headers={"Idempotency-Key": "k1"})
                   for amount in (4200, 4200, 9900)]
        self.assertEqual([answer.status_code for answer in answers], [201, 201, 422])
        self.assertEqual(Payment.objects.count(), 1)

    def test_an_event_is_handled_once(self) -> None:
        body = json.dumps({"id": "evt_1", "data": {"object": {"id": "ch_1", "amount": 4200}}})
        now = int(time.time())
        for secret, status in ((b"wrong", 400), (b"whsec_test", 200), (b"whsec_test", 200)):
            signature = hmac.new(secret, f"{now}.{body}".encode(), "sha256").hexdigest()
            answer = self.client.post("/stripe_event", body, "application/json",
                                      headers={"Stripe-Signature": f"t={now},v1={signature}"})
            self.assertEqual(answer.status_code, status)
        self.assertEqual(Payment.objects.count(), 1)
