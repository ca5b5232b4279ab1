from typing import Any

from django.db import migrations

from pg_idempotency import install


def forwards(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        install(editor.connection.connection)


class Migration(migrations.Migration):
    # Going back leaves everything: the keys may be the only record of a charge.
    operations = [migrations.RunPython(forwards, migrations.RunPython.noop)]
