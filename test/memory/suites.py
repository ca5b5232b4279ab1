"""make test-memory: the regress and isolation suites under UBSan, and again under valgrind.

Both report in the server's log, and any report fails the test that it came in.
"""

import re
import shutil
from pathlib import Path
from typing import Any, Callable, Iterator

import pytest

from harness import Cluster, Installation
from test_sql_suites import run_suite, suites

__all__ = ["run_suite"]

HERE = Path(__file__).parent
REPORT = re.compile(r"^.*runtime error: .*|^==\d+== .*|^.*terminated by signal.*", re.MULTILINE)


def with_ubsan(installation: Installation) -> Path:
    """PostgreSQL's -fwrapv would hide signed overflow."""
    installation.install(["-fsanitize=undefined,float-cast-overflow", "-fno-wrapv"])
    return installation.bindir / "postgres"


def with_valgrind(installation: Installation) -> Path:
    shutil.copy(HERE / "palloc.c", installation.copy_source() / "src")
    installation.install(["-g", "-O1", "-Wl,--wrap=palloc"])
    suppressions = shutil.copy(HERE / "valgrind.supp", installation.folder)
    launcher = installation.folder / "launcher"
    launcher.write_text("#!/bin/sh\nexec valgrind --quiet --leak-check=no --vgdb=no"
                        f" --num-callers=30 --suppressions={suppressions}"
                        f' {installation.bindir}/postgres "$@"\n')
    launcher.chmod(0o755)
    return launcher


class CheckedCluster(Cluster):
    """A checker builds the extension, and returns the program that starts the server."""

    def __init__(self, installation: Installation, checker: Callable[[Installation], Path]) -> None:
        self.program = checker(installation)
        self.checked = 0  # how much of the log
        super().__init__(installation, {"idempotency.purge_interval": 0, "autovacuum": "off",
                                        "jit": "off"})

    def start(self) -> Cluster:
        self.as_server("pg_ctl", "start", "-D", self.data, "-l", self.log_file, "-t", 300,
                       "-p", self.program)
        return self

    def fail_on_reports(self) -> None:
        news = self.log()[self.checked:]
        self.checked += len(news)
        if reports := REPORT.findall(news):
            pytest.fail("\n".join(reports), pytrace=False)


@pytest.fixture(scope="module", params=[with_ubsan, with_valgrind], ids=["ubsan", "valgrind"])
def cluster(request: Any, installation: Installation) -> Iterator[CheckedCluster]:
    server = CheckedCluster(Installation(installation.folder / request.param.__name__),
                            request.param)
    with server:
        yield server
        server.stop(timeout=300)
        server.fail_on_reports()


@pytest.fixture(autouse=True)
def no_reports(cluster: CheckedCluster) -> Iterator[None]:
    yield
    cluster.fail_on_reports()


@pytest.mark.parametrize("path, store", [*suites("sql/*.sql", portable=False),
                                         *suites("test/specs/*.spec", portable=False)])
def test_suite(run_suite: Callable[[], None]) -> None:
    run_suite()
