package pgidempotency;

import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** Runs timeouts, renewals and purges. Each gets a thread, so that one that blocks delays no other. */
final class Background implements AutoCloseable {
    private final ScheduledThreadPoolExecutor clock = new ScheduledThreadPoolExecutor(1, daemons("clock"));
    private final ExecutorService threads = Executors.newCachedThreadPool(daemons("task"));

    Background() {
        clock.setRemoveOnCancelPolicy(true);
        clock.setRejectedExecutionHandler(new ScheduledThreadPoolExecutor.DiscardPolicy());
    }

    static ThreadFactory daemons(String name) {
        CustomizableThreadFactory factory = new CustomizableThreadFactory("idempotency-" + name + "-");
        factory.setDaemon(true);
        return factory;
    }

    Future<?> after(Duration delay, Runnable task) {
        return clock.schedule(() -> threads.execute(task), delay.toNanos(), TimeUnit.NANOSECONDS);
    }

    @Override
    public void close() {
        clock.shutdownNow();
        threads.shutdownNow();
    }
}
