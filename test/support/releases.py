"""The released versions, and how their files are built and replaced."""

import functools
import re
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, Installation, run
from support.sql import Connection, value

VERSION = re.findall(r"default_version = '(.*)'", (ROOT / "idempotency.control").read_text())[0]
COMMITS = {"1.0.0": "d0b147d54114fff05b1f31b019d9afe69dbeacca",
           "1.1.0": "74ad9b11c76c21ad70a5cb033a80aead9b6cda8b"}
FIRST, *_, LATEST = COMMITS
UPDATE = "ALTER EXTENSION idempotency UPDATE"


def check_out_release(folder: Path, release: str) -> Path:
    """Write the released source into a folder, or skip the test if git does not have it."""
    try:
        run("git", "-C", ROOT, "cat-file", "-e", COMMITS[release])
    except RuntimeError:
        pytest.skip(f"the source of {release} comes from git history, which is not here")
    folder.mkdir(parents=True)
    run("git", "-C", ROOT, "archive", "--output", folder / "source.tar", COMMITS[release])
    run("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder


def build_release(folder: Path, release: str) -> Installation:
    released = Installation(folder)
    if released.major > 18:
        pytest.skip(f"{release} does not build on PostgreSQL {released.major}")
    check_out_release(released.source, release)
    # Released code cannot be mended for a later compiler's warnings.
    return released.install(["-O0", "-Wno-error"])


@functools.cache
def released_portable_script(release: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return run(check_out_release(Path(folder, "source"), release) / "src/portable/build")


def install_files(source: Installation, target: Installation) -> None:
    """Replace the extension's files as make install does.

    The program "install" makes a new file, so a process that has loaded the old library keeps it.
    """
    for option, pattern in (("--pkglibdir", "idempotency.*"),
                            ("--sharedir", "extension/idempotency*")):
        files = list(source.private(option).glob(pattern))
        run("install", *files, (target.private(option) / pattern).parent)


def installed_version(db: Connection) -> str:
    return str(value(db, "SELECT extversion FROM pg_extension WHERE extname = 'idempotency'"))
