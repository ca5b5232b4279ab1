package shop;

import com.stripe.StripeClient;
import com.stripe.exception.CardException;
import com.stripe.exception.StripeException;
import com.stripe.net.RequestOptions;
import com.stripe.param.PaymentIntentCreateParams;
import java.util.Map;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.http.ResponseEntity;
import org.springframework.stereotype.Component;
import pgidempotency.Job;
import pgidempotency.Lease;

@Component
class Checkout implements Job<Order> {
    @Autowired StripeClient stripe;
    @Autowired PaymentService payments;

    record Charge(String id, String decline) { }

    @Override
    public String name() {
        return "checkout";
    }

    @Override
    public ResponseEntity<?> run(Order order, Lease lease) throws Exception {
        Charge charge = lease.step("charge", Charge.class, key -> charge(order, key));
        if (charge.decline() != null) {
            return ResponseEntity.status(402).body(Map.of("error", charge.decline()));
        }
        lease.begin();  // What follows commits with the response.
        return ResponseEntity.status(201).body(payments.pay(order.amount()));
    }

    private Charge charge(Order order, String key) throws StripeException {
        var intent = PaymentIntentCreateParams.builder().setAmount((long) order.amount()).setCurrency("usd")
                .setPaymentMethod(order.card()).setConfirm(true).build();
        var options = RequestOptions.builder().setIdempotencyKey(key).build();
        try {
            return new Charge(stripe.v1().paymentIntents().create(intent, options).getId(), null);
        } catch (CardException declined) {
            return new Charge(null, declined.getCode());  // Any other exception leaves the outcome unknown.
        }
    }
}
