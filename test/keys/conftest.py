"""The key suites run on the extension's two stores and on the portable edition.

A file named test_direct_* or test_sharded_* runs on that store alone, and a test that is marked
stores(...) on those.
"""

import pytest

from support.editions import cluster  # noqa: F401
from support.payments import PAYMENTS

STORES = ("direct", "sharded", "portable")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        only = [store for store in STORES if metafunc.module.__name__.startswith(f"test_{store}_")]
        marked = metafunc.definition.get_closest_marker("stores")
        metafunc.parametrize("store", marked.args if marked else only or STORES)


@pytest.fixture
def edition(store):
    return "portable" if store == "portable" else "extension"


@pytest.fixture
def set_up(store):
    """Prepare a database that has the extension: set_up(cluster, database)."""
    def prepare(server, database):
        server.value(PAYMENTS, database=database)
        if store == "sharded":
            server.value("SELECT idem_store.shard_keys('text')", database=database)
        return database
    return prepare


@pytest.fixture
def database(cluster, database, set_up):  # noqa: F811
    return set_up(cluster, database)
