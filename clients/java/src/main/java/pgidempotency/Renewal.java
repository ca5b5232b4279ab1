package pgidempotency;

import java.time.Duration;
import java.util.concurrent.Future;

/** Renews a lease every third of its length, while a call runs. */
final class Renewal {
    private final Database database;
    private final Pool pool;
    private final Duration interval;
    private final Object[] lease;
    private volatile boolean cancelled;
    private Future<?> next;

    Renewal(Database database, Pool pool, Duration length, Object[] lease) {
        this.database = database;
        this.pool = pool;
        this.interval = length.dividedBy(3);
        this.lease = lease;
        // No other connection can see a lease that is in a test's transaction.
        cancelled = database.inTest();
        schedule();
    }

    private synchronized void schedule() {
        next = database.background.after(interval, this::renew);
    }

    private synchronized void renew() {
        if (cancelled) {
            return;
        }
        schedule();
        try {
            Database.alone(pool::spareConnection, Queries.JOB_RENEW, lease);
        } catch (RuntimeException e) {
            // If the lease has been lost, the attempt's next statement fails.
            Work.LOG.warn("A job's lease could not be renewed", e);
        }
    }

    void cancel() {
        cancelled = true;
    }

    /** Also waits for a renewal that is under way, which could otherwise bring back a lease that has ended. */
    void stop() {
        cancel();
        synchronized (this) {
            next.cancel(false);
        }
    }
}
