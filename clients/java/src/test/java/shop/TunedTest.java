package shop;

import static org.assertj.core.api.Assertions.assertThat;

import java.net.http.HttpResponse;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.test.context.TestPropertySource;

/** The shop with the settings that make Hibernate hold a connection for as short a time as it can. */
@TestPropertySource(properties = {
    "spring.jpa.open-in-view=false",
    "spring.datasource.hikari.auto-commit=false",
    "spring.jpa.properties.hibernate.connection.provider_disables_autocommit=true",
    "spring.jpa.properties.hibernate.connection.handling_mode=DELAYED_ACQUISITION_AND_RELEASE_AFTER_TRANSACTION"})
class TunedTest extends ServedTest {
    @ParameterizedTest
    @ValueSource(strings = {"/payments", "/orders"})
    void aRetryPaysOnce(String path) {
        key = path;
        int before = paid().size();
        HttpResponse<String> first = post(path, order(5));
        assertReplays(post(path, order(5)), first, 201);
        assertThat(paid()).hasSize(before + 1);
    }
}
