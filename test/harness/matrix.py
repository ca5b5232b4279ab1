"""Run the suites on every supported major version, which micromamba gets from conda-forge."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .installation import ROOT, run

VERSIONS = (14, 15, 16, 17, 18)


def pg_config_of(version: int) -> str:
    """Install a version, or find it in the cache, which the server's account must read."""
    cache = Path(os.environ.get("IDEM_CACHE", f"/var/tmp/idempotency-pg-{os.geteuid()}"))
    cache.mkdir(mode=0o755, parents=True, exist_ok=True)
    if cache.lstat().st_uid != os.geteuid():
        raise RuntimeError(f"{cache} belongs to another user; set IDEM_CACHE to another folder")

    prefix = cache / str(version)
    if not (prefix / "complete").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError(f"PostgreSQL {version} is installed by micromamba, which is missing")
        print(f"Installing PostgreSQL {version} with micromamba in {prefix}", flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "--yes", "--prefix", prefix, "--override-channels",
            "--channel", "conda-forge", f"postgresql={version}", umask=0o022)
        (prefix / "complete").touch()
    return str(prefix / "bin/pg_config")


def main() -> int:
    totals = {"passed": 0, "failed": 0, "skipped": 0}
    status = 0
    for version in VERSIONS:
        print(f"PostgreSQL {version}", flush=True)
        done = subprocess.run([sys.executable, "-m", "pytest", *sys.argv[1:]], cwd=ROOT, text=True,
                              env={**os.environ, "PG_CONFIG": pg_config_of(version),
                                   "IDEM_MATRIX": "1"}, stdout=subprocess.PIPE)
        print(done.stdout, flush=True)
        status = status or done.returncode
        last_line = done.stdout.rstrip().rpartition("\n")[2]
        for count, word in re.findall(r"(\d+) (passed|failed|skipped)", last_line):
            totals[word] += int(count)
    print(", ".join(f"{count} {word}" for word, count in totals.items()
                    if count or word != "skipped"))
    return status


if __name__ == "__main__":
    sys.exit(main())
