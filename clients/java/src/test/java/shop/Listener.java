package shop;

import java.util.UUID;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.stereotype.Component;
import org.springframework.transaction.annotation.Transactional;
import pgidempotency.Idempotency;

@Component
class Listener {
    @Autowired Idempotency idempotency;
    @Autowired PaymentService payments;

    @Transactional
    UUID consume(String messageId, Order order) {
        return idempotency.once("billing", messageId, order)
                .run(UUID.class, () -> payments.pay(order.amount()).id)
                .value();
    }
}
