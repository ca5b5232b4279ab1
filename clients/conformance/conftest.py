"""Each test runs against every adapter on both editions or, with IDEM_PEERS=1, the peers."""

import contextlib
import os

import pytest

from applications import NODE, ON_PEERS, PEERS, PYTHON, Site
from harness import ROOT, run

# The packages do not depend on the server's version, so the matrix leaves this folder out.
collect_ignore_glob = ["test_*"] if "IDEM_MATRIX" in os.environ else []


@pytest.fixture(scope="session")
def scripts():
    """The script that runs each application, once it has installed what that needs."""
    folders = ({"conformance/peers": PEERS} if ON_PEERS
               else {"node/conformance": NODE, "python/conformance": PYTHON})
    found = {}
    for folder, names in folders.items():
        script = ROOT / "clients" / folder / "run"
        run(script, "prepare")
        found |= dict.fromkeys(names, script)
    return found


# Applications take a while to start, so each site's run until the end.
@pytest.fixture(scope="session")
def extension_site(cluster, scripts):
    with contextlib.ExitStack() as stack:
        yield Site(cluster, scripts, stack)


@pytest.fixture(scope="session")
def portable_site(portable_cluster, scripts):
    with contextlib.ExitStack() as stack:
        yield Site(portable_cluster, scripts, stack)


@pytest.fixture(params=["extension"] if ON_PEERS else ["extension", "portable"])
def site(request):
    site = request.getfixturevalue(f"{request.param}_site")
    site.reset()
    return site


@pytest.fixture(params=PEERS if ON_PEERS else NODE + PYTHON)
def app(request, site):
    """An application, which must outlive the test and leave no transaction open."""
    app = site.application(request.param)
    logged = len(app.program.log())
    yield app
    print(app.program.log()[logged:])
    site.gateway.released.set()
    try:
        assert app.program.process.poll() is None, "the application has exited"
        app.wait_for_rest()
    except (AssertionError, TimeoutError):
        app.program.restart()
        raise


@pytest.fixture
def ours():
    """The test is about a feature that the peers do not claim, or looks at our table."""
    if ON_PEERS:
        pytest.skip("this is not a fair question to a peer")
