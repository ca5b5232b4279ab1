package pgidempotency;

import io.micrometer.core.instrument.MeterRegistry;
import java.lang.reflect.Method;
import java.util.Map;
import org.springframework.context.ApplicationContext;
import org.springframework.web.method.HandlerMethod;

/** The annotated methods, and what their requests share. */
record Routes(Database database, Json json, Finisher finisher, MeterRegistry meters, IdempotencyProperties defaults,
              ApplicationContext context, Map<Method, Route> known) {
    /** The handler's route, or null if it is not one of ours. */
    Route of(Object handler) {
        if (!(handler instanceof HandlerMethod method) || !method.hasMethodAnnotation(Idempotent.class)) {
            return null;
        }
        try {
            return known.computeIfAbsent(method.getMethod(), each -> new Route(each, defaults, context));
        } catch (RuntimeException e) {
            throw new IllegalStateException(method + " cannot be @Idempotent. " + e.getMessage(), e);
        }
    }
}
