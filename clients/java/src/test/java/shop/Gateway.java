package shop;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.stereotype.Component;

/** Stands in for Stripe. It declines the amount 2, and notes the idempotency key of each call. */
@Component
final class Gateway implements AutoCloseable {
    final List<String> keys = new CopyOnWriteArrayList<>();
    final AtomicInteger failures = new AtomicInteger();
    private final HttpServer server;

    Gateway() throws IOException {
        server = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
        server.createContext("/", this::answer);
        server.start();
    }

    String url() {
        return "http://127.0.0.1:" + server.getAddress().getPort();
    }

    private void answer(HttpExchange call) throws IOException {
        keys.add(call.getRequestHeaders().getFirst("Idempotency-Key"));
        String form = new String(call.getRequestBody().readAllBytes(), UTF_8);
        boolean declined = List.of(form.split("&")).contains("amount=2");
        int status = failures.getAndDecrement() > 0 ? 500 : declined ? 402 : 200;
        byte[] body = (status == 200 ? "{\"id\": \"pi_1\", \"object\": \"payment_intent\"}"
                : "{\"error\": {\"type\": \"card_error\", \"code\": \"card_declined\"}}").getBytes(UTF_8);
        call.sendResponseHeaders(status, body.length);
        call.getResponseBody().write(body);
        call.close();
    }

    @Override
    public void close() {
        server.stop(0);
    }
}
