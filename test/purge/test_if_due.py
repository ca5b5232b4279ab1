"""idem_purge_if_due(), which the packages call where nothing else purges."""

import pytest

from harness.portable import portable_script
from support.editions import edition, extension_only, portable_only  # noqa: F401
from support.purging import add_expired, expired, write
from support.scheduler import cron_settings, offer_cron
from support.sql import value

IF_DUE = "SELECT idem_purge_if_due()"


def test_a_granted_role_purges_in_batches_alone_and_without_waiting(start_cluster):
    server = start_cluster({"max_worker_processes": 0, "lock_timeout": "10s"})
    database = server.create_database()
    server.value("CREATE ROLE app LOGIN; SELECT idem_grant('app')", database=database)
    write(server, database)
    add_expired(server, database, 2500)

    with server.connect(database, user="app") as app, server.connect(database) as other:
        with other.transaction():
            other.execute("LOCK idem_store.keys IN SHARE MODE")
            assert value(app, IF_DUE) == 60
        with other.transaction(force_rollback=True):
            assert (value(other, IF_DUE), value(app, IF_DUE)) == (0, 60)
        assert expired(server, database) == 2500

        assert [(value(app, IF_DUE), expired(server, database)) for _ in range(3)] == [
            (0, 1500), (0, 500), (60, 0)]
        assert value(app, "SELECT keys FROM idem_status()") == 1


@extension_only
@pytest.mark.parametrize("settings", [{}, {"idempotency.purge_interval": 0}],
                         ids=["worker", "turned off"])
def test_it_leaves_the_purge_to_the_extension(start_cluster, settings):
    server = start_cluster(settings)
    database = server.create_database()
    add_expired(server, database)
    assert (server.value(IF_DUE, database=database), expired(server, database)) == (60, 10)


@portable_only
def test_it_leaves_the_purge_to_an_active_job_of_pg_cron(start_cluster, installation):
    server = start_cluster(cron_settings(installation))
    with offer_cron(server) as owner:
        owner.execute("SELECT cron.schedule('idempotency-purge', '0 0 31 2 *', 'SELECT')")
        owner.execute(portable_script())
        add_expired(server, "postgres")
        assert (value(owner, IF_DUE), expired(server, "postgres")) == (60, 10)
        server.value("UPDATE cron.job SET active = false")
        assert (value(owner, IF_DUE), expired(server, "postgres")) == (60, 0)
