"""A coordinator and two workers for each file, and a database on them for each test."""

import contextlib

import pytest

from harness.citus import citus_nodes, create_citus_database, has_citus
from support.sql import value

from sharding import create_payments


@pytest.fixture(scope="module")
def nodes(installation):
    if not has_citus(installation):
        pytest.skip("Citus is not installed for this server")
    with citus_nodes(installation, {"idempotency.purge_interval": 0}) as servers:
        yield servers


@pytest.fixture
def database(nodes):
    name = create_citus_database(nodes)
    yield name
    for node in nodes:
        node.value(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def dbs(nodes, database):
    """A connection to each node, coordinator first."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(node.connect(database))) for node in nodes]


@pytest.fixture
def sharded(dbs):
    create_payments(dbs[0])
    assert value(dbs[0], "SELECT idem_distribute('payments')")
    return dbs
