"""Decoding a body that was compressed, without ever holding more than a limit."""

import gzip
import io
import zlib
from collections.abc import Callable

import brotli


def gunzip(body: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)


def inflate(body: bytes, most: int) -> bytes:
    decoder = zlib.decompressobj()
    return whole(decoder.decompress(body, most), most, decoder.eof and not decoder.unused_data)


def unbrotli(body: bytes, most: int) -> bytes:
    decoder = brotli.Decompressor()
    return whole(decoder.process(body, output_buffer_limit=most), most, decoder.is_finished())


def whole(decoded: bytes, most: int, has_ended: bool) -> bytes:
    if len(decoded) < most and not has_ended:
        raise EOFError
    return decoded


DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": gunzip, "x-gzip": gunzip, "deflate": inflate, "br": unbrotli}


def decode(coding: str | None, body: bytes, limit: int) -> bytes | None:
    """The body decoded, or None if the coding is not one of ours.

    A result that is longer than the limit has been cut short.  Bad data raises ValueError.
    """
    decoder = DECODERS.get((coding or "").strip().lower())
    try:
        return decoder(body, limit + 1) if decoder and body else None
    except (OSError, EOFError, zlib.error, brotli.error) as error:
        raise ValueError(f"the body is not valid {coding}") from error
