"""Wait for standard input to close, then stop the servers under a folder and remove it."""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path


def stop(pid_file: Path) -> None:
    with contextlib.suppress(OSError, ValueError, IndexError):
        pid = int(pid_file.read_text().split()[0])
        os.kill(pid, signal.SIGQUIT)
        deadline = time.monotonic() + 10
        while pid_file.exists() and time.monotonic() < deadline:
            os.kill(pid, 0)
            time.sleep(0.02)


def main() -> None:
    folder = Path(sys.argv[1])
    sys.stdin.read()
    for pid_file in list(folder.rglob("*.pid")):
        stop(pid_file)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
