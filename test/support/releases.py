"""The released version, and how its files are built and replaced."""

from pathlib import Path

import pytest

from harness import ROOT, Installation, run
from support.sql import Connection, value

RELEASE = "1.0.0"
RELEASE_COMMIT = "d0b147d54114fff05b1f31b019d9afe69dbeacca"
FROZEN_SCRIPT = ROOT / f"idempotency--{RELEASE}.sql"
UPDATE = "ALTER EXTENSION idempotency UPDATE"


def check_out_release(folder: Path) -> Path:
    """Write the released source into a folder, or skip the test if git does not have it."""
    try:
        run("git", "-C", ROOT, "cat-file", "-e", RELEASE_COMMIT)
    except RuntimeError:
        pytest.skip(f"the source of {RELEASE} comes from git history, which is not here")
    folder.mkdir(parents=True)
    run("git", "-C", ROOT, "archive", "--output", folder / "source.tar", RELEASE_COMMIT)
    run("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder


def build_release(folder: Path) -> Installation:
    released = Installation(folder)
    if released.major > 18:
        pytest.skip(f"{RELEASE} does not build on PostgreSQL {released.major}")
    check_out_release(released.source)
    # Released code cannot be mended for a later compiler's warnings.
    return released.install(["-O0", "-Wno-error"])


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
