"""A form counts by its content, because its boundary changes on every try."""

import email.message
import email.parser
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from email.utils import collapse_rfc2231_value
from typing import IO, Any, TypeAlias
from urllib.parse import unquote_to_bytes

Upload: TypeAlias = tuple[str, str, str]  # The file's name, its media type and its SHA-256.
Form: TypeAlias = tuple[Mapping[str, Sequence[object]], Mapping[str, list[Upload]]]

MAX_FIELDS = 1000
MAX_HEAD = 8192  # The size of one part's headers, past which a form counts byte for byte.
URLENCODED = "application/x-www-form-urlencoded"


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def is_form(content_type: str | None) -> bool:
    return media_type(content_type) in (URLENCODED, "multipart/form-data")


def grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return groups


def upload(name: str | None, content_type: str | None, file: IO[bytes]) -> Upload:
    """A file that the framework has parsed.  The handler finds the file where it was."""
    position, digest = file.tell(), hashlib.sha256()
    file.seek(0)
    while chunk := file.read(1 << 16):
        digest.update(chunk)
    file.seek(position)
    return name or "", media_type(content_type) or "text/plain", digest.hexdigest()


def delimiter_of(content_type: str) -> bytes:
    """What precedes each part of a multipart form."""
    header = email.message.Message()
    header["content-type"] = content_type[:MAX_HEAD]
    return b"\r\n--" + header.get_boundary("").encode(errors="replace")


def has_too_many_fields(content_type: str, body: bytes) -> bool:
    if media_type(content_type) == URLENCODED:
        return body.count(b"&") >= MAX_FIELDS
    return is_form(content_type) and body.count(delimiter_of(content_type), 1) > MAX_FIELDS


def parse(content_type: str, body: bytes) -> Form | None:
    """The form's content, or None if it cannot be parsed or its text is not UTF-8."""
    try:
        if media_type(content_type) == URLENCODED:
            pairs = (field.partition(b"=") for field in body.split(b"&") if field)
            return grouped((unquoted(name), unquoted(value)) for name, _, value in pairs), {}
        return parse_multipart(delimiter_of(content_type), body)
    except ValueError:
        return None


def unquoted(text: bytes) -> str:
    # Unquoting takes a hundred times its input in memory, so it gets pieces that split no escape.
    pieces = re.findall(rb"(?s).{1,65536}[^%]{0,2}", text.replace(b"+", b" "))
    return b"".join(map(unquote_to_bytes, pieces)).decode()


def parse_multipart(delimiter: bytes, body: bytes) -> Form:
    _, *parts, end = (b"\r\n" + body).split(delimiter)
    if not end.startswith(b"--"):
        raise ValueError("the form does not end")

    fields, files = list[tuple[str, str]](), list[tuple[str, Upload]]()
    for part in parts:
        head, content = part.split(b"\r\n\r\n", 1)
        if len(head) > MAX_HEAD or head.count(b";") + head.count(b"\n") > 20:
            raise ValueError("a part's headers would be slow to parse")
        headers = email.parser.HeaderParser().parsestr(head.decode().lstrip(" \t\r\n"))
        name, file_name = (headers.get_param(parameter, header="content-disposition")
                           for parameter in ("name", "filename"))
        if name is None or "content-transfer-encoding" in headers and headers[
                "content-transfer-encoding"].strip().lower() not in ("7bit", "8bit", "binary"):
            raise ValueError("a part has no name, or is encoded")
        if file_name is None:
            fields.append((text_of(name), content.decode()))
        else:
            files.append((text_of(name), (text_of(file_name), headers.get_content_type(),
                                          hashlib.sha256(content).hexdigest())))
    return grouped(fields), grouped(files)


def text_of(parameter: Any) -> str:
    return parameter if isinstance(parameter, str) else collapse_rfc2231_value(parameter)
