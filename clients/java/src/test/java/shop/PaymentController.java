package shop;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.http.HttpStatus;
import org.springframework.security.access.prepost.PreAuthorize;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import pgidempotency.Idempotent;
import pgidempotency.Leased;
import pgidempotency.Webhook;
import tools.jackson.databind.JsonNode;

@RestController
class PaymentController {
    @Autowired PaymentService payments;

    @Idempotent
    @PreAuthorize("hasRole('CUSTOMER')")
    @PostMapping("/payments")
    @ResponseStatus(HttpStatus.CREATED)
    Payment pay(@RequestBody Order order) {
        return payments.pay(order.amount());
    }

    @Leased(Checkout.class)
    @PostMapping("/orders")
    Order order(@RequestBody Order order) {
        return order;
    }

    @Webhook(provider = "stripe", scope = "'shop'", secrets = "${stripe.webhook-secret}")
    @PostMapping("/webhooks/stripe")
    void stripe(@RequestBody JsonNode event) {
        payments.pay(event.at("/data/object/amount").asInt());
    }

    @Webhook(provider = "github", scope = "'shop'", secrets = "${github.webhook-secret}", inbox = Sponsorship.class)
    @PostMapping("/webhooks/github")
    void github() { }

    @Autowired Tenants tenants;

    @Idempotent(
            request = "{amount: #order.amount}",
            finalIf = "#byDefault and !#body.contains('\"errors\"')",
            refusal = "{error: {message: #problem.detail, code: #problem.code}}",
            prepare = "@tenants.enter(userPrincipal.name)")
    @PostMapping("/ledger")
    String book(@RequestBody Order order) {
        return tenants.book(order.amount());
    }
}
