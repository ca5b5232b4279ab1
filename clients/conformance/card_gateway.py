"""The service that a lease's steps call.  It records each call, and misbehaves on request."""

import contextlib
import http.server
import json
import threading
from typing import Callable

Reaction = Callable[[], tuple[int, object]]


class Handler(http.server.BaseHTTPRequestHandler):
    server: "CardGateway"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        status, result = self.server.react(self.path.lstrip("/"), self.headers["Idempotency-Key"])
        body = json.dumps(result).encode()
        with contextlib.suppress(ConnectionError):  # the application may have been killed
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


class CardGateway(http.server.ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.released = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self) -> None:
        self.released.set()
        self.released = threading.Event()
        self.calls: list[tuple[str, str]] = []
        self.planned: dict[str, Reaction] = {}

    def react(self, step: str, key: str) -> tuple[int, object]:
        reaction = self.planned.pop(step, None)
        self.calls.append((step, key))
        return reaction() if reaction else (200, {"id": key})

    def answer_next(self, step: str, status: int, result: object = None) -> None:
        self.planned[step] = lambda: (status, result)

    def hold_next(self, step: str, status: int = 200) -> None:
        """Keep the step's next call waiting until "released" is set."""
        released = self.released

        def hold() -> tuple[int, object]:
            released.wait(60)
            return status, {"id": "held"}

        self.planned[step] = hold

    def steps(self) -> list[str]:
        return [step for step, _ in self.calls]
