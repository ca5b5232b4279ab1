"""The extension agrees with each provider's own package."""

import dataclasses
import json
import shutil

import pytest

from harness import ROOT, run
from support.deliveries import OTHER_SECRET, SECRET, Delivery, deliver
from support.processes import npm_install

BODIES = ['{"id": "evt_1", "event_id": "evt_1"}',
          '{\r\n  "id": "evt_1", "event_id": "evt_1", "note": "caf\u00e9 \U0001f39f \\u0000"\n}\n']


@pytest.fixture(scope="module")
def sdks(tmp_path_factory):
    folder = shutil.copytree(ROOT / "test/webhook/providers",
                             tmp_path_factory.mktemp("sdks") / "providers")
    npm_install(folder)
    yield lambda **work: json.loads(
        run("node", "--no-warnings", "sdks.mjs", cwd=folder, input=json.dumps(work)))
    shutil.rmtree(folder)


@pytest.mark.parametrize("provider", ["stripe", "standard", "github"])
def test_what_the_sdk_signs_is_received(db, sdks, provider):
    signed = sdks(sign=[{"provider": provider, "body": body, "secret": SECRET, "id": "evt_1"}
                        for body in BODIES])
    deliveries = [Delivery(provider, headers, body.encode())
                  for headers, body in zip(signed, BODIES)]
    assert [delivery.handle(db)[:2] for delivery in deliveries] == [
        ("new", "evt_1"), ("duplicate", "evt_1")]
    assert not any(delivery.verify(db, [OTHER_SECRET]) for delivery in deliveries)


@pytest.mark.parametrize("provider", ["shopify", "slack", "mercadopago"])
def test_the_sdk_gives_the_same_verdicts(db, sdks, provider):
    good = deliver(provider)
    deliveries = [deliver(provider, body=body.encode()) for body in BODIES] + [
        deliver(provider, secret=OTHER_SECRET),
        deliver(provider, timestamp=1_600_000_000),
        deliver(provider, data_id=""),
        deliver(provider, request_id=""),
        dataclasses.replace(good, body=good.body + b" "),
        dataclasses.replace(good, query="data.id=Pay8"),
        dataclasses.replace(good, query="data%2Eid=%50ay7"),
        good.with_headers({"x-request-id": "r-2"}),
        good.with_headers({good.signature_header: good.headers[good.signature_header][:-2]}),
    ]
    theirs = sdks(verify=[{**vars(delivery), "body": delivery.body.decode(), "secret": SECRET}
                          for delivery in deliveries])
    assert [delivery.verify(db) for delivery in deliveries] == theirs
    assert theirs[:3] == [True, True, False]
