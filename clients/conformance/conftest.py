"""A test that takes "app" runs on every adapter of every package, unless a marker narrows that."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("caller", "sweep")

from discovery import ON_PEERS, instances  # noqa: E402
from sites import Site  # noqa: E402

# The packages do not depend on the server's version, so the matrix leaves this folder out.
collect_ignore_glob = ["test_*"] if "IDEM_MATRIX" in os.environ else []


def pytest_configure(config):
    for marker in ("cores: the test does not depend on the framework",
                   "first_core(*editions): nor on the driver, or it is too slow to repeat"):
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    if "instance" not in metafunc.fixturenames:
        return
    chosen = instances()
    if ON_PEERS:
        pass
    elif marker := metafunc.definition.get_closest_marker("first_core"):
        chosen = [each for each in chosen if each.adapter == each.package.cores[0]
                  and (each.edition in marker.args or not marker.args)]
    elif metafunc.definition.get_closest_marker("cores"):
        chosen = [each for each in chosen if each.adapter in each.package.cores]
    metafunc.parametrize("instance", chosen, ids=str)


@pytest.fixture(scope="session")
def sites():
    with contextlib.ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def site(sites, installation, instance):
    started, stack = sites
    if instance.edition not in started:
        started[instance.edition] = Site(instance.edition, installation, stack)
    started[instance.edition].reset()
    return started[instance.edition]


@pytest.fixture
def app(site, instance):
    """An application, which must outlive the test and leave no transaction open."""
    app = site.application(instance.package, instance.adapter)
    logged = len(app.program.log())
    yield app
    print(app.program.log()[logged:])
    site.gateway.unreachable = True
    site.gateway.released.set()
    try:
        assert app.program.process.poll() is None, "the application has exited"
        app.wait_for_rest()
    except (AssertionError, TimeoutError):
        app.program.restart()
        raise


@pytest.fixture
def gateway(site):
    return site.gateway


@pytest.fixture
def ours():
    """The test is about a feature that the peers do not claim, or looks at our table."""
    if ON_PEERS:
        pytest.skip("this is not a fair question to a peer")
