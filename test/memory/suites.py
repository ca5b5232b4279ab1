"""make test-memory: the regress and isolation suites under UBSan, and again under valgrind.

Each checker writes its reports to files, and any report fails the test that it came in.
"""

import os
import shutil
from pathlib import Path
from typing import Any, Iterator

import pytest

from harness import Cluster, Installation
from harness.installation import give_to_server
from test_sql_suites import test_isolation, test_regress

__all__ = ["test_isolation", "test_regress"]

HERE = Path(__file__).parent


def with_ubsan(installation: Installation, reports: Path) -> str:
    """PostgreSQL's -fwrapv would hide signed overflow."""
    installation.install(["-fsanitize=undefined,float-cast-overflow", "-fno-wrapv"])
    return f"env UBSAN_OPTIONS=print_stacktrace=1:log_path={reports}/ubsan"


def with_valgrind(installation: Installation, reports: Path) -> str:
    shutil.copy(HERE / "palloc.c", installation.copy_source() / "src")
    installation.install(["-g", "-O1", "-Wl,--wrap=palloc"])
    suppressions = shutil.copy(HERE / "valgrind.supp", installation.folder)
    return (f"valgrind --quiet --leak-check=no --vgdb=no --num-callers=30 --gen-suppressions=all"
            f" --suppressions={suppressions} --log-file={reports}/valgrind.%p")


class CheckedCluster(Cluster):
    """A server that is started through a checker's command."""

    def __init__(self, installation: Installation, checker: Any) -> None:
        self.reports = installation.folder / "reports"
        self.launcher = installation.folder / "launcher"
        self.reports.mkdir(parents=True)
        give_to_server(self.reports)
        self.launcher.write_text(f"#!/bin/sh\nexec {checker(installation, self.reports)}"
                                 f' {installation.bindir}/postgres "$@"\n')
        self.launcher.chmod(0o755)
        super().__init__(installation, {"idempotency.purge_interval": 0, "autovacuum": "off",
                                        "jit": "off"})

    def start(self) -> Cluster:
        self.as_server("pg_ctl", "start", "-D", self.data, "-l", self.log_file, "-t", 300,
                       "-p", self.launcher)
        return self

    def fail_on_reports(self) -> None:
        text = ""
        for file in self.reports.iterdir():
            if file.stat().st_size > 0:
                text += file.read_text(errors="replace")
                os.truncate(file, 0)
        if text:
            pytest.fail(text.replace("\0", ""), pytrace=False)


@pytest.fixture(scope="module", params=[with_ubsan, with_valgrind], ids=["ubsan", "valgrind"])
def cluster(request: Any, installation: Installation) -> Iterator[CheckedCluster]:
    own = Installation(installation.folder / request.param.__name__)
    server = CheckedCluster(own, request.param)
    with server:
        yield server
        server.stop(timeout=300)
        server.fail_on_reports()
        assert "terminated by signal" not in server.log()


@pytest.fixture(autouse=True)
def no_reports(cluster: CheckedCluster) -> Iterator[None]:
    yield
    cluster.fail_on_reports()
