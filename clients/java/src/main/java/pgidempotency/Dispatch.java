package pgidempotency;

import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.core.Ordered;
import org.springframework.util.Assert;
import org.springframework.web.servlet.HandlerExceptionResolver;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.ModelAndView;

/**
 * Follows a request through Spring MVC. The filter wraps it, the interceptor reads its body, the advice begins its
 * transaction after method security, and the interceptor or the exception resolver ends that.
 */
final class Dispatch implements HandlerInterceptor, HandlerExceptionResolver, Ordered {
    private static final ThreadLocal<Visit> VISIT = new ThreadLocal<>();

    private final Routes routes;

    Dispatch(Routes routes) {
        this.routes = routes;
    }

    /** The exchange that is under way on this thread, or null. */
    private static Exchange exchange() {
        Visit visit = VISIT.get();
        return visit != null && visit.exchange != null && visit.exchange.isOpen() ? visit.exchange : null;
    }

    @Override
    public boolean preHandle(HttpServletRequest request, HttpServletResponse response, Object handler)
            throws Exception {
        Route route = routes.of(handler);
        if (route != null && exchange() == null) {
            Visit visit = VISIT.get();
            Assert.state(visit != null, "The request has not passed the application's filters. In a test, get"
                    + " MockMvc from @AutoConfigureMockMvc.");
            visit.handler = handler;
            visit.exchange = new Exchange(route, routes, visit.request, visit.response);
            if (Reservation.needsBody(route, visit.request)) {
                visit.request.read(route.bodyLimit, route.webhook != null);
            }
        }
        return true;
    }

    static Object around(MethodInvocation call) throws Throwable {
        Assert.state(exchange() != null, () -> call.getMethod() + " is @Idempotent, so only a request can call it."
                + " Other code can use Idempotency.once().");
        return exchange().around(call);
    }

    @Override
    public void postHandle(HttpServletRequest request, HttpServletResponse response, Object handler, ModelAndView view)
            throws IOException {
        if (view == null && exchange() != null && VISIT.get().handler == handler) {
            exchange().finish();
        }
    }

    /** A view has been rendered by now. Spring would only log an exception from here, so the filter throws it. */
    @Override
    public void afterCompletion(HttpServletRequest request, HttpServletResponse response, Object handler,
                                Exception thrown) throws IOException {
        Exchange exchange = exchange();
        if (exchange == null || VISIT.get().handler != handler) {
            return;
        }
        try {
            if (thrown == null) {
                exchange.finish();
            } else {
                exchange.fail(thrown);
            }
        } catch (IOException | RuntimeException e) {
            VISIT.get().failure = exchange.isOpen() && exchange.fail(e) ? null : e;
        }
    }

    @Override
    public ModelAndView resolveException(HttpServletRequest request, HttpServletResponse response, Object handler,
                                         Exception thrown) {
        try {
            return exchange() != null && exchange().fail(thrown) ? new ModelAndView() : null;
        } catch (IOException e) {
            Work.LOG.debug("The client has gone", e);
            return new ModelAndView();
        }
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    /** A request on its way through the filter. */
    private static final class Visit {
        HeldRequest request;
        HttpServletResponseWrapper response;
        Object handler;
        Exchange exchange;
        Exception failure;
    }

    /** The innermost filter, so that every other is outside the transaction, and acts on a replay too. */
    static final class Wrapper implements Filter, Ordered {
        @Override
        public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
                throws IOException, ServletException {
            Visit outer = VISIT.get();
            Visit visit = new Visit();
            visit.request = new HeldRequest((HttpServletRequest) request);
            visit.response = new HttpServletResponseWrapper((HttpServletResponse) response);
            VISIT.set(visit);
            try {
                chain.doFilter(visit.request, visit.response);
            } finally {
                VISIT.set(outer);
                if (visit.exchange != null) {
                    visit.exchange.close();
                }
            }
            if (visit.failure != null) {
                throw new ServletException(visit.failure);
            }
        }

        @Override
        public int getOrder() {
            return LOWEST_PRECEDENCE;
        }
    }
}
