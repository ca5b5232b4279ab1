"""The suites in test/ and clients/conformance/ share these fixtures."""

import re

from xdist.scheduler import LoadFileScheduling

pytest_plugins = ["harness.fixtures"]


class Scheduling(LoadFileScheduling):
    """A worker gets a whole file, or all conformance tests of an edition, so that each of their
    applications starts once."""

    def _split_scope(self, nodeid):
        edition = re.match(r"clients/conformance/.*\[.*\b(extension|portable)\b", nodeid)
        return edition[1] if edition else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log)
