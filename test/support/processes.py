"""Other programs that a test runs or looks at."""

import re
import socket
from pathlib import Path

from harness import run


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kilobytes(pid: int, measure: str) -> int:
    """One of the kernel's measures of a process's memory, such as RssAnon."""
    return int(re.findall(rf"{measure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def npm_install(folder: Path) -> None:
    run("npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
