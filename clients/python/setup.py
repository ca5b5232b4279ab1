"""Put the portable edition and the licence into the package.  The rest is in pyproject.toml."""

import shutil
import subprocess
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# A source distribution has both already.
if not (HERE / "PKG-INFO").exists():
    subprocess.run(["make", "--silent", "-C", ROOT, "portable"], check=True)
    shutil.copy(ROOT / "idempotency-portable.sql", HERE / "pg_idempotency/portable.sql")
    shutil.copy(ROOT / "LICENSE", HERE)

setup()
