"""The Java package, built outside the checkout, and the applications that use what it installs.

    python -m harness.java          prints the path of that copy
    python -m harness.java lint     runs Checkstyle, and javac with its warnings as errors

If the toolchain is missing, the first exits with 77.  The second says so, and fails only in CI.
"""

import fcntl
import functools
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Mapping

from .installation import ROOT, run
from .node import name_for
from .programs import cached

SOURCES = ("idempotency.control", "src/**/*.sql", "src/portable/build", "clients/java/*.*",
           "clients/java/src/**/*", "clients/java/conformance/pom.xml",
           "clients/java/conformance/src/**/*", "test/bench/packages/*.java")

# These programs live for seconds, so the optimizing compiler would cost more than it gains.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def what_is_missing() -> str | None:
    if not (shutil.which("mvn") and shutil.which("javac")):
        return "the Java package needs Maven and a JDK"
    [major] = re.findall(r"^javac (\d+)", run("javac", "-version"), re.MULTILINE)
    return None if int(major) >= 17 else "the Java package needs JDK 17 or later"


def maven(project: Path, *arguments: str, environment: Mapping[str, str] = os.environ) -> str:
    repository = cached("maven", Path.mkdir)
    return run("mvn", "--batch-mode", "--no-transfer-progress", f"-Dmaven.repo.local={repository}",
               *arguments, cwd=project, env={**environment, "MAVEN_OPTS": " ".join(QUICK_START)})


@functools.cache
def java_tree() -> Path:
    """A copy of the project's Java, compiled.  Its conformance application has a folder of jars."""
    files = sorted(file for pattern in SOURCES for file in ROOT.glob(pattern) if file.is_file())

    def build(tree: Path) -> None:
        for file in files:
            copy = tree / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        package = tree / "clients/java"
        [version] = re.findall(r"^  <version>(.*)<", (package / "pom.xml").read_text(), re.M)
        # Another checkout could otherwise install its own package between these two steps.
        with open(cached("maven", Path.mkdir) / "installing.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            maven(package, "install", "-DskipTests")
            maven(package / "conformance", "package", "dependency:copy-dependencies",
                  "-DskipTests", f"-DoutputDirectory={tree}/jars", f"-Dstarter.version={version}")
        run("javac", *[f"-J{option}" for option in QUICK_START], "-Xlint:all,-processing",
            "-Werror", "-cp", f"{tree}/jars/*", "-d", tree / "bench",
            *(tree / "test/bench/packages").glob("*.java"))

    return cached(name_for("java", files), build)


def spring_shop() -> list[str]:
    """The command of the benchmark's application, which has only the installed jars."""
    return ["java", "-cp", f"{java_tree()}/bench:{java_tree()}/jars/*", "shop.SpringShop"]


if __name__ == "__main__":
    linting = sys.argv[1:] == ["lint"]
    if reason := what_is_missing():
        if linting and "CI" not in os.environ:
            print(f"Skipped: {reason}.")
            sys.exit()
        print(reason, file=sys.stderr)
        sys.exit(77)
    if linting:
        maven(java_tree() / "clients/java", "checkstyle:check")
    else:
        print(java_tree())
