"""Programs that are newer than the system's, which micromamba gets from conda-forge once.

Run as a module, it prints the path of the Python that has the web frameworks.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from .installation import run
from .programs import cached

FRAMEWORKS = ("python=3.12", "psycopg>=3.3", "psycopg-pool", "django>=6", "djangorestframework",
              "fastapi-core", "python-multipart", "sqlalchemy>=2", "greenlet", "gunicorn>=25.1",
              "uvicorn", "httpx", "pytest", "pip", "setuptools", "mypy")


def environment(name: str, *packages: str) -> Path:
    def install(prefix: Path) -> None:
        if not shutil.which("micromamba"):
            raise RuntimeError(f"micromamba is missing, and would install {' '.join(packages)}")
        print(f"Installing with micromamba in {prefix}:", *packages, file=sys.stderr)
        run("micromamba", "create", "--yes", "--prefix", prefix, "--override-channels",
            "--channel", "conda-forge", *packages, umask=0o022)

    return cached(name, install)


def frameworks_python() -> str:
    """A Python with current frameworks.  FRAMEWORKS_PYTHON names one of the user's own."""
    name = "python-" + hashlib.sha256(" ".join(FRAMEWORKS).encode()).hexdigest()[:8]
    return os.environ.get("FRAMEWORKS_PYTHON") or str(environment(name, *FRAMEWORKS) / "bin/python")


if __name__ == "__main__":
    print(frameworks_python())
