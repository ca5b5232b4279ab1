"""Put the portable edition and the licence into the package.  The rest is in pyproject.toml."""

import shutil
import subprocess
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# A source distribution has both already.
if not (HERE / "PKG-INFO").exists():
    script = subprocess.check_output(["sh", ROOT / "src/portable/build"])
    (HERE / "pg_idempotency/portable.sql").write_bytes(script)
    shutil.copy(ROOT / "LICENSE", HERE)

setup()
