"""Programs that are slow to get, kept between runs where the server's account can read them."""

import fcntl
import os
import shutil
from pathlib import Path
from typing import Callable


def cached(name: str, install: Callable[[Path], None]) -> Path:
    """A folder that install(folder) has filled, in this run or an earlier one."""
    cache = Path(os.environ.get("IDEM_CACHE", f"/var/tmp/idempotency-pg-{os.geteuid()}"))
    cache.mkdir(mode=0o755, parents=True, exist_ok=True)
    if cache.lstat().st_uid != os.geteuid():
        raise RuntimeError(f"{cache} belongs to another user; set IDEM_CACHE to another folder")

    prefix = cache / name
    with open(cache / f"{name}.lock", "w") as lock:
        # Several test workers may ask for one folder at the same moment.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            (prefix / "complete").touch()
    return prefix
