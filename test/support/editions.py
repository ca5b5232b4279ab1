"""Running a folder's suites on both editions: its conftest.py imports these fixtures."""

import pytest

from harness import Cluster


@pytest.fixture(params=["extension", "portable"])
def edition(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def cluster(request: pytest.FixtureRequest, cluster: Cluster, edition: str) -> Cluster:
    """The edition's shared server."""
    return request.getfixturevalue("portable_cluster") if edition == "portable" else cluster


# For tests of what docs/portable.md lists as one edition's alone.
extension_only = pytest.mark.parametrize("edition", ["extension"])
portable_only = pytest.mark.parametrize("edition", ["portable"])
