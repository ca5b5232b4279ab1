"""The round trips of a Python job of one call, beside 1.1.0's package."""

import contextlib
import tempfile
from pathlib import Path
from typing import Iterator

from harness import ROOT, Installation
from harness.python import frameworks_python
from support.releases import check_out_release

from ..tools import Figure
from . import Stores
from .jobs import RELEASE, Command, round_trips

SERVERS = {"Django": "gunicorn django_job --bind 127.0.0.1:$PORT --threads 2 --no-control-socket",
           "FastAPI": "uvicorn fastapi_job:app --port $PORT"}
INPUTS = {"/plain": "makes no query", "/writing": "writes a row"}


def command(server: str, tree: Path) -> Command:
    return ["sh", "-c", f'PYTHONPATH="$1:$PYTHONPATH" exec "$0" -m {server} --log-level warning',
            frameworks_python(), tree / "clients/python"]


def measure(installation: Installation) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        trees = ROOT, check_out_release(Path(folder, RELEASE), RELEASE)
        stores = Stores(installation, stack)
        for name, server in SERVERS.items():
            for path, input in INPUTS.items():
                ours, released = (round_trips(stores, command(server, it), path) for it in trees)
                yield Figure(f"{name}: round trips of a job of one call whose input {input}", ours,
                             detail=f"{released} with {RELEASE}'s package", at_most=released)
