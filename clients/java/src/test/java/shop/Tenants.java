package shop;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;

/** Row-level security, under a role that has no right to the package's functions. */
@Component
class Tenants {
    @Autowired JdbcTemplate jdbc;

    public void enter(String tenant) {
        jdbc.queryForList("SELECT set_config('shop.tenant', ?, true), set_config('role', 'pg_monitor', true)", tenant);
    }

    String book(int amount) {
        jdbc.update("INSERT INTO ledger DEFAULT VALUES");
        String seen = jdbc.queryForObject("SELECT string_agg(tenant, ' ') FROM ledger", String.class);
        jdbc.execute("SET LOCAL search_path = ''");
        return amount > 0 ? seen : "{\"errors\": []}";
    }
}
