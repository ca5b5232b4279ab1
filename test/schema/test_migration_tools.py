"""With the manual's line of configuration, a migration tool leaves our tables alone."""

import json
import os

import pytest

from harness import run
from harness.node import packages
from harness.python import frameworks_python
from support.editions import cluster, edition
from support.pages import changed, code_of
from support.sql import value

pytestmark = [pytest.mark.release,
              pytest.mark.skipif("IDEM_MATRIX" in os.environ, reason="tools are tried once")]

AUTOGENERATE = """
import json, sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

with sqlalchemy.create_engine("postgresql+psycopg://").connect() as db:
    context = MigrationContext.configure(db, opts=dict(include_schemas=True, {}))
    changes = compare_metadata(context, sqlalchemy.MetaData())
print(json.dumps([change[1].fullname for change in changes if change[0] == "remove_table"]))
"""


def test_alembic(cluster, database, db):
    def tables_to_drop(option):
        return json.loads(run(frameworks_python(), "-W", "ignore", "-c",
                              AUTOGENERATE.format(option), env=cluster.environment(database)))

    db.execute("CREATE SCHEMA shop CREATE TABLE unused ()")
    assert "idem_store.keys" in tables_to_drop("")
    assert tables_to_drop(code_of("installing.md", "include_name", "python")) == ["shop.unused"]


def test_drizzle_kit(cluster, database, db, tmp_path):
    def push(option):
        (tmp_path / "drizzle.config.js").write_text(f"""export default {{
            dialect: 'postgresql', schema: 'schema.js', verbose: true, {option}
            dbCredentials: {{ host: '{cluster.host}', port: {cluster.port}, user: 'postgres',
                              database: '{database}', ssl: false }} }};""")
        return run("sh", "-c", "node_modules/.bin/drizzle-kit push --force || true", cwd=tmp_path)

    (tmp_path / "node_modules").symlink_to(packages("test/schema/drizzle") / "node_modules")
    (tmp_path / "schema.js").write_text("""import { integer, pgTable } from 'drizzle-orm/pg-core';
        export const orders = pgTable('orders', { id: integer() });""")
    option = code_of("installing.md", "schemaFilter", "js")

    assert "idem_" not in push(option)
    assert value(db, "SELECT count(*) FROM orders") == 0
    assert 'DROP TABLE "idem_store"."keys"' in push(changed(option, "]", ", 'idem_store']"))
