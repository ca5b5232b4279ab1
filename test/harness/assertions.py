"""Run the suites that write tuples and purge on a server that is built with --enable-cassert.

Such a server checks what a packaged one takes on trust: that a snapshot is registered, that a
lock is held, that freed memory is not read.  It is built from the system's own source package.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .installation import ROOT, run, workspace
from .programs import cached

SUITES = ("test/test_sql_suites.py", "test/keys", "test/cache", "test/versions", "test/purge")

# Assertions need no optimizer, which would take most of the build's time.
CONFIGURE = ("--enable-cassert", "--without-icu", "--without-readline", "--without-zlib",
             "CFLAGS=-O0")


def system_package() -> str:
    """The system's server package, such as postgresql-15."""
    if not shutil.which("apt-get"):
        raise RuntimeError("The server's source comes from apt-get, which is missing.  Build one"
                           " with --enable-cassert, and run make test with its PG_CONFIG.")
    return str(re.findall(r"Depends: (postgresql-\d+)$", run("apt-cache", "depends", "postgresql"),
                          re.MULTILINE)[0])


def download_source(package: str, folder: Path) -> Path:
    """Unpack a package's source.  Apt gets lists of its own, so the system's stay as they are."""
    # A line is "package | version | archive suite/component ...".  The last is the release's own
    # archive, whose sources a mirror is likelier to have than those of security updates.
    archive, section = run("apt-cache", "madison", package).split("|")[-1].split()[:2]
    suite, _, component = section.rpartition("/")
    (folder / "sources.list").write_text(f"deb-src {archive} {suite} {component}\n")
    (folder / "lists/partial").mkdir(parents=True)

    apt = ("apt-get", "-o", f"Dir::Etc::SourceList={folder}/sources.list",
           "-o", "Dir::Etc::SourceParts=/dev/null", "-o", f"Dir::State::Lists={folder}/lists",
           "-o", f"Dir::Cache={folder}")
    run(*apt, "update", "--error-on=any")
    run(*apt, "source", "--download-only", package, cwd=folder)

    # Without the system's patches, which move the installed files about.
    source = folder / "source"
    source.mkdir()
    run("tar", "--extract", "--strip-components=1", "--file", *folder.glob("*.orig.tar.bz2"),
        cwd=source)
    return source


def build(package: str, prefix: Path) -> None:
    print(f"Building {package} with assertions in {prefix}", flush=True)
    with workspace() as folder:
        source = download_source(package, folder)
        run("./configure", f"--prefix={prefix}", *CONFIGURE, cwd=source)
        run("make", f"-j{os.cpu_count()}", "install", cwd=source, umask=0o022)


def main() -> int:
    package = system_package()
    prefix = cached(f"{package}-cassert", lambda prefix: build(package, prefix))

    # The portable edition has no C for an assertion to catch.
    arguments = [*SUITES, "-k", "not portable", *sys.argv[1:]]
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=ROOT,
                          env={**os.environ, "PG_CONFIG": str(prefix / "bin/pg_config"),
                               "IDEM_MATRIX": "1"}).returncode


if __name__ == "__main__":
    sys.exit(main())
