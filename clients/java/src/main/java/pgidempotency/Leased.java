package pgidempotency;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Answers a request with a {@link Job}. The method returns the job's input, or a {@code ResponseEntity} to stop
 * there. An {@link Idempotent} beside this annotation gives the route's options.
 */
@Documented
@Idempotent
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Leased {
    /** The class of the job's bean. */
    Class<? extends Job<?>> value();
}
