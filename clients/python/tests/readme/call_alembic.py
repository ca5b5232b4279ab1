import io

import revision
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from filters import include_name
from sqlalchemy import MetaData, create_engine, text

engine = create_engine("postgresql+psycopg2://")
COUNT = text("SELECT count(*) FROM idem_inspect('user-42')")

script = io.StringIO()
with Operations.context(MigrationContext.configure(
        url=engine.url, opts={"as_sql": True, "output_buffer": script})):
    revision.upgrade()
with engine.connect() as connection:
    for _ in range(2):
        connection.connection.cursor().execute(script.getvalue())
    print("offline", connection.scalar(COUNT))

with engine.begin() as connection:
    context = MigrationContext.configure(
        connection, opts={"include_schemas": True, "include_name": include_name})
    with Operations.context(context):
        revision.upgrade()
    print("online", connection.scalar(COUNT))
    (models := MetaData()).reflect(connection)
    print("proposed", compare_metadata(context, models))
