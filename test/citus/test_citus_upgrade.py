"""The upgrade from the released version, on a cluster whose keys are sharded."""

import pytest

from harness import Installation
from harness.citus import citus_nodes, create_citus_database, has_citus
from support.catalog import differences, read_catalog
from support.errors import raises
from support.releases import FIRST, UPDATE, build_release, install_files, installed_version
from support.sql import value
from support.transcripts import CALLS, ROLES, STORE, play


def create_shop(nodes):
    database = create_citus_database(nodes)
    with nodes[0].connect(database) as db:
        db.execute(f"ALTER DATABASE {database} OWNER TO owner")
        db.execute("CREATE TABLE tenants (tenant text)")
        db.execute("SELECT create_distributed_table('tenants', 'tenant')")
        db.execute("SELECT idem_distribute('tenants')")
        play(db, STORE)
    return database


def on_each(nodes, database, function):
    results = []
    for node in nodes:
        with node.connect(database) as db:
            results.append(function(db))
    return results


def retry(db):
    db.execute("SET ROLE app")
    return value(db, "SELECT outcome FROM idem_reserve('alice', 'bodiless', '')")


def test_a_cluster_is_upgraded_node_by_node(installation):
    if not has_citus(installation):
        pytest.skip("Citus is not installed for this server")
    released = build_release(installation.folder / "released-citus", FIRST)
    files = Installation(released.folder / "servers").link()
    install_files(released, files)

    with citus_nodes(files, {"idempotency.purge_interval": 0}) as nodes:
        coordinator = nodes[0]
        for node in nodes:
            node.value(ROLES)
        updated, not_updated = create_shop(nodes), create_shop(nodes)
        install_files(installation, files)

        # While any node has the old library, requests work and the update changes no node.
        for node in nodes:
            with raises("42883"):
                coordinator.value(UPDATE, database=updated)
            assert on_each(nodes, updated, installed_version) == [FIRST] * 3
            assert on_each(nodes, updated, retry) == ["replay"] * 3
            node.stop()
            node.start()

        coordinator.value(UPDATE, database=updated)
        assert on_each(nodes, updated, retry) == ["replay"] * 3
        catalogs = [on_each(nodes, name, read_catalog) for name in (updated, create_shop(nodes))]
        assert list(map(differences, *catalogs)) == [[]] * 3
        assert coordinator.value("""
            SELECT array_agg(DISTINCT result) FROM run_command_on_shards(
                'idem_store.sharded_keys',
                $$ SELECT option_value FROM pg_class, pg_options_to_table(reloptions)
                   WHERE oid = '%s'::regclass AND option_name LIKE '%%scale_factor' $$)
            """, database=updated) == ["0.2"]

        for database in (not_updated, updated):
            with coordinator.connect(database) as db:
                play(db, CALLS)
                assert value(db, "SELECT idem_distribute('tenants')") is False
