"""The Go package's tests need a toolchain, which is not ours to install."""

import os
import subprocess

import pytest

from harness import ROOT

# The package does not depend on the server's version, so the matrix leaves this folder out.
collect_ignore_glob = ["test_*"] if "IDEM_MATRIX" in os.environ else []


@pytest.fixture(autouse=True)
def toolchain():
    checked = subprocess.run([ROOT / "clients/go/check-toolchain"], capture_output=True, text=True)
    if checked.returncode != 0:
        (pytest.fail if "CI" in os.environ else pytest.skip)(checked.stderr.strip())
