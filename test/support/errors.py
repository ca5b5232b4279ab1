"""Expecting an error from the server."""

import contextlib
from typing import Iterator

import psycopg
import pytest


@contextlib.contextmanager
def raises(sqlstate: str) -> Iterator[None]:
    with pytest.raises(psycopg.Error) as caught:
        yield
    assert caught.value.sqlstate == sqlstate, caught.value
