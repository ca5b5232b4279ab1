"""The stored formats as docs/fingerprint.md defines them, sharing nothing with the C."""

import hashlib
import json
import re
import uuid
from typing import Any


class Number(str):
    """A JSON number as it was written."""


class Members(list[tuple[str, Any]]):
    """A JSON object, repeated names included."""


def frame(text: str) -> bytes:
    return len(text.encode()).to_bytes(4, "big") + text.encode()


def number_form(number: Number) -> str:
    sign, whole, fraction, power = re.findall(r"(-?)(\d+)\.?(\d*)[eE]?(.*)", number)[0]
    digits = (whole + fraction).lstrip("0")
    significant = digits.rstrip("0")
    exponent = int(power or 0) - len(fraction) + len(digits) - len(significant)
    return sign + significant + (f"e{exponent}" if exponent else "") if digits else "0"


def form(value: Any, depth: int = 0) -> bytes:
    """Raises ValueError for what is compared byte for byte, such as half a surrogate pair."""
    if value is None or isinstance(value, bool):
        return {None: b"n", True: b"t", False: b"f"}[value]
    if isinstance(value, Number):
        return f"#{number_form(value)}\0".encode()
    if isinstance(value, str) and "\0" not in value:
        return f'"{value}\0'.encode()
    if isinstance(value, Members) and depth < 256 and len(dict(value)) == len(value):
        members = sorted(value, key=lambda member: member[0].encode())
        return b"{%b}" % b"".join([form(name) + form(item, depth + 1) for name, item in members])
    if type(value) is list and depth < 256:
        return b"[%b]" % b"".join([form(item, depth + 1) for item in value])
    raise ValueError(value)


def hashed(request: bytes) -> bytes:
    try:
        # NaN and Infinity become floats, which have no form.
        return b"J" + form(json.loads(request.decode().removeprefix("\ufeff"), parse_int=Number,
                                      parse_float=Number, object_pairs_hook=Members))
    except (ValueError, RecursionError):
        return b"B" + request


def fingerprint(request: bytes, operation: str = "") -> bytes:
    return hashlib.sha256(b"idem-fp1" + frame(operation) + hashed(request)).digest()


def downstream_key(scope: str, key: str, step: str = "", request: bytes = b"") -> uuid.UUID:
    """The request, if it is to count, is given by its fingerprint."""
    framed = frame(scope) + frame(key) + frame(step)
    digest = hashlib.sha256(b"idem-dk2" + framed + len(request).to_bytes(4, "big") + request
                            if request else b"idem-dk1" + framed).digest()
    digits = digest[:16].hex()
    return uuid.UUID(f"{digits[:12]}8{digits[13:16]}{8 + int(digits[16], 16) % 4:x}{digits[17:]}")
