package pgidempotency;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.Ordered;

/**
 * Stands in front of the application's pool, and sees which connections a request or a job takes. Every other
 * thread gets what it would get from the pool itself.
 */
final class Pool implements MethodInterceptor {
    private final HikariDataSource main;
    private HikariDataSource spare;

    private Pool(HikariDataSource main) {
        this.main = main;
    }

    @Override
    public Object invoke(MethodInvocation call) throws Throwable {
        if (!call.getMethod().getName().equals("getConnection")) {
            return call.proceed();
        }
        Work work = Work.current();
        // If requests waited on the main pool for a second connection, enough of them would wait for each other.
        boolean second = work != null && work.holds(this);
        Loan loan = new Loan(this, second ? spareConnection() : (Connection) call.proceed(), second);
        if (work != null) {
            work.watch(loan);
            if (work.readOnly) {
                loan.connection.setReadOnly(true);
                loan.connection.setAutoCommit(false);
            }
        }
        return loan.proxy();
    }

    /** A connection that can be had when the main pool is full. It is closed soon after its last use. */
    Connection spareConnection() throws SQLException {
        return spare().getConnection();
    }

    private synchronized HikariDataSource spare() {
        if (spare == null) {
            spare = new HikariDataSource();
            main.copyStateTo(spare);
            spare.setPoolName(main.getPoolName() + "-spare");
            spare.setMaximumPoolSize(main.getMaximumPoolSize() + 1);
            spare.setMinimumIdle(0);
            spare.setIdleTimeout(10_000);
            spare.setInitializationFailTimeout(-1);
        }
        spare.setCredentials(main.getCredentials());
        return spare;
    }

    private synchronized void close() {
        if (spare != null) {
            spare.close();
        }
    }

    /** Puts a pool in front of each of HikariCP's, before anything else can wrap it. The bean keeps its type. */
    static final class Finder implements BeanPostProcessor, DisposableBean, Ordered {
        private final List<Pool> pools = new CopyOnWriteArrayList<>();

        @Override
        public Object postProcessAfterInitialization(Object bean, String name) {
            if (!(bean instanceof HikariDataSource main)) {
                return bean;
            }
            Pool pool = new Pool(main);
            pools.add(pool);
            ProxyFactory proxy = new ProxyFactory(main);
            proxy.setProxyTargetClass(true);
            proxy.addAdvice(pool);
            return proxy.getProxy();
        }

        @Override
        public int getOrder() {
            return HIGHEST_PRECEDENCE;
        }

        @Override
        public void destroy() {
            pools.forEach(Pool::close);
        }
    }
}
