from django.contrib.postgres.operations import CreateExtension
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("ticketflow", "0001_tables")]

    operations = [
        # The cache and API versions need the C extension, so the portable edition will not do.
        # It is trusted, so the database's owner needs no superuser for this.
        CreateExtension("idempotency"),
        migrations.RunSQL(
            """ALTER TABLE ticketflow_payment
               ADD CONSTRAINT payment_has_key CHECK (idempotency_key <> '')""",
            "ALTER TABLE ticketflow_payment DROP CONSTRAINT payment_has_key"),
        migrations.RunSQL(
            """CREATE TRIGGER invalidate_catalogue
               AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON ticketflow_event
               EXECUTE FUNCTION idem_cache_invalidate_trigger('events')""",
            "DROP TRIGGER invalidate_catalogue ON ticketflow_event"),
        migrations.RunSQL(
            """SELECT idem_api_version_set('v2'),
                      idem_api_version_set('v1', deprecated_at => now(),
                                           sunset_at => now() + interval '180 days',
                                           link => 'https://example.com/moving-to-v2')""",
            migrations.RunSQL.noop),
    ]
