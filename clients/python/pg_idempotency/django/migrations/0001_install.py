from django.db import migrations


class Migration(migrations.Migration):
    """Projects' migrations may depend on this one.  apps.py installs, before any of them runs."""
