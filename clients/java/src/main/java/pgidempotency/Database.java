package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.SQLTransientConnectionException;
import java.sql.SQLWarning;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.sql.DataSource;
import org.postgresql.util.PSQLWarning;
import org.springframework.jdbc.UncategorizedSQLException;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** The application's database, and the statements that are transactions by themselves. */
final class Database {
    final DataSource dataSource;
    final PlatformTransactionManager manager;
    final Background background;
    final boolean testMode;
    private final int timeoutMillis;
    private final AtomicBoolean purgeIsDue = new AtomicBoolean(true);

    Database(DataSource dataSource, PlatformTransactionManager manager, Background background,
             IdempotencyProperties properties) {
        this.dataSource = dataSource;
        this.manager = manager;
        this.background = background;
        testMode = properties.testMode();
        timeoutMillis = Math.toIntExact(properties.timeout().toMillis());
    }

    /** Whether this thread is in a test's transaction. Anyone else's is refused, as we could not commit it. */
    boolean inTest() {
        boolean inside = TransactionSynchronizationManager.isActualTransactionActive();
        if (inside && !testMode) {
            throw new IllegalStateException("A transaction is already open, so the response could not be committed"
                    + " before it is sent. If it is a test's, set idempotency.test-mode=true.");
        }
        return inside;
    }

    List<Row> alone(String sql, Object... arguments) {
        if (!inTest()) {
            return alone(dataSource::getConnection, sql, arguments);
        }
        try (Transaction transaction = new Transaction(this, Isolation.DEFAULT)) {
            List<Row> rows = transaction.query(sql, arguments);
            transaction.commit();
            return rows;
        }
    }

    List<Row> alone(Source source, String sql, Object... arguments) {
        try (Connection connection = source.get()) {
            if (Work.current() != null && connection.isWrapperFor(Loan.class)) {
                Work.current().pool = Loan.of(connection).pool;
            }
            // No request's timeout covers a renewal, a purge or a poll. The pool resets both settings.
            connection.setNetworkTimeout(Runnable::run, timeoutMillis);
            connection.setAutoCommit(true);
            return Row.query(connection, sql, arguments);
        } catch (SQLException e) {
            throw isLost(e) ? Answer.unavailable(e) : new UncategorizedSQLException("pg-idempotency", sql, e);
        }
    }

    /** Purges expired keys in the background, if the time that the last purge named has come. */
    void purge(Pool pool) {
        if (testMode || pool == null || !purgeIsDue.getAndSet(false)) {
            return;
        }
        background.after(Duration.ZERO, () -> {
            double seconds = 60;
            try {
                seconds = Double.parseDouble(alone(pool::spareConnection, Queries.PURGE).get(0).text("seconds"));
            } catch (RuntimeException e) {
                Work.LOG.warn("Expired keys could not be purged", e);
            }
            background.after(Duration.ofMillis((long) (seconds * 1000)), () -> purgeIsDue.set(true));
        });
    }

    /** Whether no connection could be had, or the server has closed it. */
    static boolean isLost(Exception e) {
        return e instanceof SQLTransientConnectionException || sqlState(e).matches("08...|57P0.|53300");
    }

    /** Whether a commit's wait for a synchronous standby was cancelled, so that a failover could lose it. */
    static boolean standbyIsBehind(SQLWarning warning) {
        return warning != null && (standbyIsBehind(warning.getNextWarning()) || warning instanceof PSQLWarning ours
                && "SyncRepWaitForLSN".equals(ours.getServerErrorMessage().getRoutine()));
    }

    /** The SQLSTATE behind an exception, or an empty string. */
    static String sqlState(Throwable thrown) {
        for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
            if (cause instanceof SQLException sql && sql.getSQLState() != null) {
                return sql.getSQLState();
            }
        }
        return "";
    }

    interface Source {
        Connection get() throws SQLException;
    }
}
