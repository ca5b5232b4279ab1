"""What the conformance applications do alike, whatever their framework."""

import gzip
import json
import os
import urllib.request
from typing import Any, NamedTuple

from pg_idempotency import is_final
from pg_idempotency.core import Options

OPTIONS: Options = {"final": lambda status: is_final(status) or status == 409,
                    "refusal": lambda problem: {"error": {"message": problem["detail"]}}}
WEBHOOK: dict[str, Any] = {"provider": "github", "scope": "shop", "secrets": "conformance"}
SQL = {"swallow": "SELECT 1/0", "commit": "COMMIT", "rollback": "ROLLBACK"}
ECHOED = {"X-Request-Id": "X-Request-Id", "Origin": "Access-Control-Allow-Origin"}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: dict[str, str]


def caller_of(authorization: str | None) -> str | None:
    """The user's number, '' for one who is let in without a name, or None."""
    scheme, _, token = (authorization or "").partition(" ")
    if scheme != "Bearer":
        return None
    return token if token.isdigit() else "" if token == "nobody" else None


def gateway(step: str, key: str = "") -> Any:
    request = urllib.request.Request(f"{os.environ['GATEWAY_URL']}/{step}", b"{}",
                                     {"Idempotency-Key": key})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def status_for(switch: str | None, usual: int) -> int:
    if switch == "throw":
        raise RuntimeError("the handler fails, as the test asked")
    if switch and switch.startswith("status-"):
        return int(switch.removeprefix("status-"))
    return 504 if switch == "timeout" else usual


def unusual_answer(switch: str | None, payment: object) -> Answer | None:
    """The answers that a handler must write as bytes."""
    if switch == "status-204":
        return Answer(204, b"", {})
    if switch == "huge":
        return Answer(201, b"x" * 2_000_000, {"Content-Type": "text/plain"})
    if switch == "gzip":
        return Answer(201, gzip.compress(json.dumps(payment).encode()),
                      {"Content-Type": "application/json", "Content-Encoding": "gzip"})
    return None
