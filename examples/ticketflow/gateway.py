"""A stand-in payment gateway: a WSGI application for one process with several threads.

    POST /charges       charge once for each Idempotency-Key; the card "declined" gets 402
    GET /charges        every charge made
    DELETE /charges     forget them all
    PUT /control        {"mode": "ok" | "hang" | "fail", "webhooks": true | false}
    POST /deliveries    {"charge": id, "note": text}: send its webhook, and pass on the status

In "hang" it charges, and answers only when the mode changes.  In "fail" it answers 500 at once.
"""

import base64
import hmac
import json
import os
import threading
import time
import urllib.error
import urllib.request
import uuid
from http import HTTPStatus
from typing import Any, Callable

Json = dict[str, Any]

changed = threading.Condition()  # and it guards the rest
control: Json = {"mode": "ok", "webhooks": True}
charges: dict[str, Json] = {}
answers: dict[str, tuple[Json, int, Json]] = {}  # by key: request, status, body


def deliver(charge: Json, note: str = "") -> int:
    """Send an event, signed as Standard Webhooks says."""
    event_id, now = "evt_" + charge["id"], str(int(time.time()))
    body = json.dumps({"type": "charge.succeeded", "data": charge, "note": note})
    secret = base64.b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))
    signature = hmac.digest(secret, f"{event_id}.{now}.{body}".encode(), "sha256")
    request = urllib.request.Request(os.environ["WEBHOOK_URL"], body.encode(), {
        "Content-Type": "application/json", "Webhook-Id": event_id, "Webhook-Timestamp": now,
        "Webhook-Signature": "v1," + base64.b64encode(signature).decode()})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return 504


def notify(charge: Json) -> None:
    for pause in (1, 5, 30, 120):
        time.sleep(pause)
        if deliver(charge) == 200:
            return


def charge_card(key: str, request: Json) -> tuple[int, Json]:
    if request["card"] == "declined":
        return 402, {"error": "card declined"}
    charge = {"id": "ch_" + uuid.uuid4().hex, "key": key, **request}
    charges[charge["id"]] = charge
    if control["webhooks"]:
        threading.Thread(target=notify, args=[charge], daemon=True).start()
    return 201, charge


def charge_once(key: str, request: Json) -> tuple[int, Json]:
    if control["mode"] == "fail":
        return 500, {"error": "out of order"}
    if key not in answers:
        answers[key] = (request, *charge_card(key, request))
    first, status, body = answers[key]
    changed.wait_for(lambda: control["mode"] != "hang")
    return (status, body) if request == first else (422, {"error": "key used for another request"})


def route(line: str, key: str, request: Json) -> tuple[int, object]:
    if line == "POST /deliveries" and request["charge"] in charges:
        return deliver(charges[request["charge"]], request.get("note", "")), {}
    with changed:
        if line == "POST /charges":
            return charge_once(key, request)
        if line == "GET /charges":
            return 200, list(charges.values())
        if line == "DELETE /charges":
            charges.clear()
            answers.clear()
            return 200, []
        if line == "PUT /control":
            control.update(request)
            changed.notify_all()
            return 200, control
    return 404, {"error": "not found"}


def application(environ: Json, start_response: Callable[..., object]) -> list[bytes]:
    status, body = route("{REQUEST_METHOD} {PATH_INFO}".format_map(environ),
                         environ.get("HTTP_IDEMPOTENCY_KEY") or uuid.uuid4().hex,
                         json.loads(environ["wsgi.input"].read() or "{}"))
    start_response(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]
