"""JSON over HTTP, to a program that a test has started."""

import contextlib
import http.client
import json
from typing import Any

from harness.program import Program


def call(program: Program, path: str, body: object = None, **headers: str) -> tuple[int, Any]:
    """POST the body or, if there is none, GET.  Returns the status and the answer."""
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", program.port, 60)) as client:
        if body is None:
            client.request("GET", path)
        else:
            client.request("POST", path, json.dumps(body),
                           {"content-type": "application/json", **named})
        response = client.getresponse()
        return response.status, json.loads(response.read())
