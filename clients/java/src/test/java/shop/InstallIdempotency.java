package shop;

import java.sql.SQLException;
import org.flywaydb.core.api.callback.BaseCallback;
import org.flywaydb.core.api.callback.Context;
import org.flywaydb.core.api.callback.Event;
import pgidempotency.Installer;

/** Installs as the role that migrates. */
public class InstallIdempotency extends BaseCallback {
    @Override
    public boolean supports(Event event, Context context) {
        return event == Event.AFTER_MIGRATE;
    }

    @Override
    public void handle(Event event, Context context) {
        try {
            Installer.install(context.getConnection());
        } catch (SQLException e) {
            throw new IllegalStateException(e);
        }
    }
}
