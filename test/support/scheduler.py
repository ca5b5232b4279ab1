"""pg_cron, as a managed service offers it to the owner of a database."""

import os

import pytest

from harness import Cluster, Installation
from harness.cluster import Settings
from support.sql import Connection


def cron_settings(installation: Installation) -> Settings:
    """For a server with pg_cron.  It skips the test if there is none."""
    if "IDEM_MATRIX" in os.environ or not (installation.pkglibdir / "pg_cron.so").exists():
        pytest.skip("pg_cron is tried on one version, on Debian's server")
    return {"shared_preload_libraries": "pg_cron", "cron.database_name": "postgres",
            "cron.use_background_workers": "on"}


def offer_cron(server: Cluster) -> Connection:
    """Give pg_cron's database to a role that is no superuser, and connect as that role."""
    server.value("""CREATE ROLE shop LOGIN; ALTER DATABASE postgres OWNER TO shop;
                    CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO shop""")
    return server.connect(user="shop")
