"""Virtual environments with the web frameworks, which pip gets from PyPI once.

Run as a module, it prints the path of the Python that has the current releases.
"""

import hashlib
import os
import sys
from pathlib import Path
from typing import Literal

from .installation import ROOT, run
from .programs import cached


def frameworks_python(releases: Literal["current", "oldest"] = "current") -> str:
    """The environment's Python.  FRAMEWORKS_PYTHON names one to use for the current releases."""
    if releases == "current" and (own := os.environ.get("FRAMEWORKS_PYTHON")):
        return own
    requirements = ROOT / f"clients/python/requirements/{releases}.txt"

    def install(folder: Path) -> None:
        print(f"Installing {requirements.relative_to(ROOT)} in {folder}", file=sys.stderr)
        run(sys.executable, "-m", "venv", folder, umask=0o022)
        run(folder / "bin/python", "-m", "pip", "install", "-r", requirements, umask=0o022)

    digest = hashlib.sha256(sys.version.encode() + requirements.read_bytes()).hexdigest()
    return str(cached(f"python-{releases}-{digest[:8]}", install) / "bin/python")


if __name__ == "__main__":
    print(frameworks_python())
