"""The key suites run on both stores, except in files named test_direct_* or test_sharded_*."""

import pytest

from support.payments import PAYMENTS


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        only = [store for store in ("direct", "sharded")
                if metafunc.module.__name__.startswith(f"test_{store}_")]
        metafunc.parametrize("store", only or ["direct", "sharded"])


@pytest.fixture
def set_up(store):
    """Prepare a database that has the extension: set_up(cluster, database)."""
    def prepare(cluster, database):
        cluster.value(PAYMENTS, database=database)
        if store == "sharded":
            cluster.value("SELECT idem_store.shard_keys('text')", database=database)
        return database
    return prepare


@pytest.fixture
def database(cluster, database, set_up):
    return set_up(cluster, database)
