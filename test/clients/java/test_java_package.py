"""Runs the Java package's own tests, on a server of each edition."""

import os
import re
import shutil

import pytest

from harness import Cluster, PortableCluster
from harness.java import java_tree, maven, what_is_missing

pytestmark = pytest.mark.skipif("IDEM_MATRIX" in os.environ,
                                reason="the package does not depend on the server's version")

TCP = {"listen_addresses": "127.0.0.1"}


def test_mvn_test(installation, tmp_path):
    if reason := what_is_missing():
        (pytest.fail if "CI" in os.environ else pytest.skip)(reason)
    # The copy keeps what has been compiled, and leaves the tree alone for others who use it.
    package = shutil.copytree(java_tree() / "clients/java", tmp_path / "java")
    with PortableCluster(installation, TCP) as portable, Cluster(installation, TCP) as extension:
        output = maven(package, "surefire:test", environment={
            **portable.environment(), "PGHOST": "127.0.0.1",
            "EXTENSION_PGPORT": str(extension.port)})
    assert re.search(r"Tests run: [1-9]\d*, Failures: 0, Errors: 0, Skipped: 0$", output, re.M)
