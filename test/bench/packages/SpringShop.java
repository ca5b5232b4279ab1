package shop;

import java.util.Map;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import pgidempotency.Idempotent;

/** One payment in Spring, with and without protection. */
@EnableAutoConfiguration
@RestController
public class SpringShop {
    private final JdbcTemplate jdbc;

    SpringShop(JdbcTemplate jdbc) {
        this.jdbc = jdbc;
    }

    record Payment(Long id, String customer, int amount) { }

    public static void main(String[] arguments) {
        SpringApplication application = new SpringApplication(SpringShop.class);
        application.setDefaultProperties(Map.of(
                "server.address", "127.0.0.1",
                "server.port", "${PORT}",
                "server.tomcat.max-keep-alive-requests", "-1",
                "spring.datasource.url", "jdbc:postgresql://${PGHOST}:${PGPORT}/${PGDATABASE}",
                "spring.datasource.username", "${PGUSER}",
                "spring.datasource.hikari.maximum-pool-size", "8",
                "idempotency.install", "false"));
        application.run(arguments);
    }

    @Transactional
    @PostMapping("/unprotected")
    @ResponseStatus(HttpStatus.CREATED)
    Payment unprotected(@RequestBody Payment payment) {
        return pay(payment);
    }

    @Idempotent(scope = "'user-1'")
    @PostMapping("/idempotent")
    @ResponseStatus(HttpStatus.CREATED)
    Payment idempotent(@RequestBody Payment payment) {
        return pay(payment);
    }

    private Payment pay(Payment payment) {
        Long id = jdbc.queryForObject("INSERT INTO payments (customer, amount) VALUES (?, ?) RETURNING id", Long.class,
                payment.customer(), payment.amount());
        return new Payment(id, payment.customer(), payment.amount());
    }
}
