"""A server program on a port of loopback, which can be killed and started again."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from .cluster import free_port, wait_until


class Program:
    """It finds its port in the variable PORT, and its output goes to a file in the folder."""

    def __init__(self, command: Sequence[object], folder: Path,
                 environment: Mapping[str, str] = os.environ) -> None:
        self.command = [str(word) for word in command]
        self.port = free_port()
        self.environment = {**environment, "PORT": str(self.port)}
        self.log_file = folder / f"program-{self.port}.log"
        # The workspace's cleaner stops whatever has a pid file, should we be killed ourselves.
        self.pid_file = self.log_file.with_suffix(".pid")

    def __enter__(self) -> "Program":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with open(self.log_file, "a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, cwd=self.log_file.parent,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        self.pid_file.write_text(str(self.process.pid))
        wait_until(self.is_ready, 120)

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{' '.join(self.command)} exited:\n{self.log()}")
        with contextlib.suppress(ConnectionError):
            socket.create_connection(("127.0.0.1", self.port)).close()
            return True
        return False

    def signal(self, number: int) -> None:
        """Signal the program and its children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.pid_file.unlink(missing_ok=True)

    def restart(self) -> None:
        """Kill it and start it on another port, as a dying child may still hold the old one."""
        self.kill()
        self.port = free_port()
        self.environment["PORT"] = str(self.port)
        self.start()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")


def redis_server(folder: Path) -> Program:
    return Program(["sh", "-c", 'exec redis-server --bind 127.0.0.1 --port "$PORT" --save ""'],
                   folder)
