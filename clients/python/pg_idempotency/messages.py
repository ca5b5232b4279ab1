"""Requests and responses as the database takes them.  The Node package stores the same."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import IO, Any, TypeAlias

from .database import Row
from .errors import UsageError

Headers: TypeAlias = list[tuple[str, str]]
Shape: TypeAlias = Callable[[dict[str, Any]], object]
Upload: TypeAlias = tuple[str, str, str]
Form: TypeAlias = tuple[Mapping[str, object], Mapping[str, list[Upload]]]  # fields, files

PROBLEM = "application/problem+json"

# These belong to one delivery.  The database drops cookies and hop-by-hop headers itself.
NEVER_STORED = {"date", "content-length", "authorization", "www-authenticate",
                "authentication-info"}
DECODERS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.decompress,
                                                 "deflate": zlib.decompress}


def is_final(status: int) -> bool:
    """Whether a response is stored and its work committed, unless the option "final" is given."""
    return 200 <= status < 400 or status == 402


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def is_form(headers: Mapping[str, str]) -> bool:
    return media_type(headers.get("content-type")) in ("application/x-www-form-urlencoded",
                                                       "multipart/form-data")


def upload(name: str | None, content_type: str | None, file: IO[bytes]) -> Upload:
    """How a file counts in a fingerprint.  The handler finds the file where it was."""
    position, digest = file.tell(), hashlib.sha256()
    file.seek(0)
    while chunk := file.read(1 << 16):
        digest.update(chunk)
    file.seek(position)
    return name or "", media_type(content_type) or "text/plain", digest.hexdigest()


@dataclass
class Request:
    """The adapter calls take() for a request that has a key, and for a webhook."""

    method: str
    target: str
    headers: Mapping[str, str]
    key: str | None
    body: bytes = b""
    refusal: "Response | None" = None

    @property
    def length(self) -> int | None:
        """The body's declared length, or None if it came in chunks."""
        if "transfer-encoding" in self.headers:
            return None
        return int(self.headers.get("content-length") or 0)

    def take(self, body: bytes | None, form: Form | None = None) -> None:
        """Settle what a retry must repeat.  body is None if something has used the stream up."""
        if form is not None and (any(form) or self.is_empty_form()):
            # A form counts by its content, as its boundary changes.  But parsers turn any bytes
            # that are not UTF-8 into U+FFFD, so such a form can only count byte for byte.
            if "\ufffd" not in (content := to_json(form)):
                self.body = content.encode(errors="surrogatepass")
                self.target += " form"  # No real target has a blank, so no body can pose as a form.
                return
            if body is None:
                self.refusal = Response.problem(400, "The form has text that is not UTF-8.")
                return

        # A body that was lost would look like that of every other such request.
        if body is None or (not body and self.length):
            raise UsageError("the request's body was read and thrown away before the wrapper, so "
                             "a retry cannot be told from another request: read it as a whole, "
                             "which keeps it")
        if not body and self.length is None:
            self.refusal = Response.problem(411, "Send this request with a Content-Length.")
        self.body = body

    def is_empty_form(self) -> bool:
        """Is the body too short for a field?  If not, a parser that found none has lost them."""
        boundary = self.headers["content-type"].partition("boundary=")[2]
        return self.length is not None and self.length <= (
            len(f"\r\n--{boundary}--\r\n") if boundary else 0)


@dataclass
class Response:
    """A body of None is a stream.  "native" is the framework's own, if a handler made it."""

    status: int
    headers: Headers
    body: bytes | None
    native: Any = None

    @classmethod
    def of(cls, result: Row) -> "Response":
        """What an idem_result says to send."""
        headers = [(name, line) for name, lines in json.loads(result["headers"] or "{}").items()
                   for line in (lines if isinstance(lines, list) else [lines])]
        return cls(result["status"], headers, body_of(result))

    @classmethod
    def problem(cls, status: int, detail: str, *headers: tuple[str, str]) -> "Response":
        return cls(status, [("content-type", PROBLEM), *headers], to_json({
            "type": "about:blank", "title": HTTPStatus(status).phrase, "status": status,
            "detail": detail}).encode())

    def shaped(self, shape: Shape | None) -> "Response":
        """One of our refusals, with the body that the application makes of its problem."""
        if shape is None or not self.body:
            return self
        headers = [header for header in self.headers if header[0] != "content-type"]
        return Response(self.status, [("content-type", "application/json"), *headers],
                        to_json(shape(json.loads(self.body))).encode())

    def storable(self) -> tuple[str, bytes]:
        """The headers as JSON and the body, as any retry may be sent them."""
        if self.body is None:
            raise UsageError("a streamed response cannot be stored: return the whole body")
        headers = grouped((name.lower(), line) for name, line in self.headers)
        body = self.body
        # The retry may not accept the coding that the first request did.
        if decode := DECODERS.get(",".join(headers.get("content-encoding", [])).strip().lower()):
            body = decode(body)
            del headers["content-encoding"]
        return to_json({name: lines[0] if len(lines) == 1 else lines
                        for name, lines in headers.items() if name not in NEVER_STORED
                        and not name.startswith("access-control-")}), body


def body_of(result: Row) -> bytes:
    return bytes(result["body_binary"] or (result["body"] or "").encode())


def grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return groups
