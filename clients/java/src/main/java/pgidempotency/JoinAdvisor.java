package pgidempotency;

import java.lang.reflect.Method;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.AnnotationTransactionAttributeSource;
import org.springframework.transaction.interceptor.TransactionAttribute;
import org.springframework.transaction.interceptor.TransactionAttributeSource;

/**
 * Keeps two promises of a {@code @Transactional} method that now joins our transaction where it used to have its
 * own: it gets the isolation that it asks for, and JPA has written its changes when it returns.
 */
final class JoinAdvisor extends StaticMethodMatcherPointcutAdvisor {
    private static final long serialVersionUID = 1;

    private final transient TransactionAttributeSource attributes = new AnnotationTransactionAttributeSource(false);

    JoinAdvisor() {
        setAdvice((MethodInterceptor) this::join);
        setOrder(LOWEST_PRECEDENCE - 1);
    }

    @Override
    public boolean matches(Method method, Class<?> type) {
        TransactionAttribute attribute = attributes.getTransactionAttribute(method, type);
        return attribute != null
                && attribute.getPropagationBehavior() != TransactionDefinition.PROPAGATION_REQUIRES_NEW
                && attribute.getPropagationBehavior() != TransactionDefinition.PROPAGATION_NOT_SUPPORTED;
    }

    private Object join(MethodInvocation call) throws Throwable {
        Transaction transaction = Transaction.current();
        if (transaction == null || transaction.depth > 0) {
            return call.proceed();
        }
        int level = attributes.getTransactionAttribute(call.getMethod(), AopUtils.getTargetClass(call.getThis()))
                .getIsolationLevel();
        if (level > TransactionDefinition.ISOLATION_READ_COMMITTED && level > transaction.isolationLevel()) {
            throw new IllegalTransactionStateException(call.getMethod() + " asks for a stricter isolation level than"
                    + " its request has. Set the option isolation of the route or the job.");
        }
        transaction.depth++;
        try {
            Object result = call.proceed();
            transaction.flushChanges();
            return result;
        } finally {
            transaction.depth--;
        }
    }
}
