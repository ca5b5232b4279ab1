"""make demo, as a newcomer runs it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from harness import ROOT, run, wait_until


def test_the_demo_tells_the_story():
    story = run("make", "-s", "demo", cwd=ROOT)
    outcomes = [word for word in story.split()
                if word in ("new", "replay", "mismatch", "in_progress")]
    assert outcomes == ["new", "replay", "mismatch", "new", "in_progress", "replay", "new", "new",
                        "new"]
    for line in ("UNIQUE stopped the insert", "4 payments for 4 intents", "4 keys, 1 expired",
                 "3 keys, 0 expired, purged at"):
        assert line in story


def test_an_interrupted_task_leaves_no_server_and_no_files():
    script = """if True:
        import time
        from harness import Cluster, Installation, workspace
        with workspace() as folder:
            server = Cluster(Installation(folder).link()).start()
            print(folder, (server.data / "postmaster.pid").read_text().split()[0], flush=True)
            time.sleep(600)"""
    for number in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT / "test", text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                              start_new_session=True) as task:
            folder, postmaster = task.stdout.readline().split()
            command = Path(f"/proc/{postmaster}/cmdline")
            assert folder in command.read_text()
            os.killpg(task.pid, number)
        wait_until(lambda: not Path(folder).exists())
        wait_until(lambda: subprocess.run(["grep", "-qs", folder, command]).returncode != 0)
