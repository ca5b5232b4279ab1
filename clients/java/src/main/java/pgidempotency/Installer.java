package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.module.ModuleDescriptor.Version;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import javax.sql.DataSource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.util.Assert;

/** Gives a database the C extension if its server offers that, and otherwise the portable edition. */
public final class Installer {
    private Installer() { }

    /** Installs or updates in a transaction of its own. Any number of processes may call it at once. */
    public static void install(DataSource dataSource) throws SQLException {
        try (Connection connection = dataSource.getConnection()) {
            connection.setAutoCommit(false);
            connection.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
            install(connection);
            connection.commit();
        }
    }

    /** Does the same in the transaction of a migration tool, which must be READ COMMITTED. */
    public static void install(Connection connection) throws SQLException {
        String script = script();
        String title = script.lines().findFirst().orElseThrow();
        Version ours = Version.parse(title.substring(title.lastIndexOf(' ') + 1));

        Row.query(connection, Queries.INSTALL_LOCK);
        Row found = Row.query(connection, Queries.INSTALLED).get(0);
        if (found.text("extension") != null) {
            Assert.state(Version.parse(found.text("extension")).compareTo(ours) >= 0, "The extension idempotency is"
                    + " older than " + ours + ". Install its files, and run ALTER EXTENSION idempotency UPDATE.");
        } else if (found.columns().get("owns_portable") instanceof Boolean owner) {
            int order = Version.parse(Row.query(connection, Queries.PORTABLE_VERSION).get(0).text("version"))
                    .compareTo(ours);
            if (order < 0 || order == 0 && owner) {
                execute(connection, script);
            }
        } else {
            String offered = found.text("offered");
            boolean newEnough = offered != null && Version.parse(offered).compareTo(ours) >= 0;
            execute(connection, newEnough ? "CREATE EXTENSION idempotency" : script);
        }
    }

    private static String script() {
        try {
            return new ClassPathResource("portable.sql", Installer.class).getContentAsString(UTF_8);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void execute(Connection connection, String sql) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.setEscapeProcessing(false);
            statement.execute(sql);
        }
    }
}
