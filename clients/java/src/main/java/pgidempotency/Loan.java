package pgidempotency;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import org.postgresql.PGConnection;
import org.springframework.aop.support.AopUtils;

/** A connection, from when it leaves its pool until it goes back. */
final class Loan implements InvocationHandler {
    final Pool pool;
    final Connection connection;
    Work work;
    int statements;
    /** What the last commit reported. Hibernate may give the connection back before anyone else can ask it. */
    boolean unreplicated;
    private boolean mayWaitForItself;

    Loan(Pool pool, Connection connection, boolean second) {
        this.pool = pool;
        this.connection = connection;
        this.mayWaitForItself = second;
    }

    /** The loan behind a connection, however many proxies of the application's stand in front of it. */
    static Loan of(Connection connection) throws SQLException {
        if (!connection.isWrapperFor(Loan.class)) {
            throw new IllegalStateException("The DataSource must be a HikariDataSource bean, or lead to one.");
        }
        return connection.unwrap(Loan.class);
    }

    Connection proxy() {
        return (Connection) Proxy.newProxyInstance(
                Loan.class.getClassLoader(), new Class<?>[] {Connection.class}, this);
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
        String name = method.getName();
        if (name.equals("equals")) {
            return proxy == arguments[0];
        }
        if (arguments != null && arguments[0] == Loan.class) {
            return name.equals("unwrap") ? this : true;
        }
        if (name.equals("close") && work != null) {
            work.forget(this);
        } else if (name.equals("commit")) {
            connection.commit();
            unreplicated = Database.standbyIsBehind(connection.getWarnings());
            return null;
        } else if (name.equals("unwrap")) {
            // What is sent through the driver's own interface, such as a COPY, is not seen here.
            statements++;
        } else if (Statement.class.isAssignableFrom(method.getReturnType())) {
            statements++;
            // PostgreSQL sees no deadlock when a thread waits for a lock that its other connection holds.
            if (mayWaitForItself && !connection.getAutoCommit() && connection.isWrapperFor(PGConnection.class)) {
                mayWaitForItself = false;
                Row.query(connection, Queries.LIMIT_LOCK_WAITS);
            }
        }
        return AopUtils.invokeJoinpointUsingReflection(connection, method, arguments);
    }

    /** Cancels the running query, and closes the socket, so that nothing more can commit. */
    void breakOff() throws SQLException {
        try {
            connection.unwrap(PGConnection.class).cancelQuery();
        } finally {
            connection.abort(Runnable::run);
        }
    }
}
