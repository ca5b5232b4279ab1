// JDBC:  java -cp postgresql.jar Client.java pay|upload CUSTOMER KEY... < request

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.postgresql.PGStatement;

public class Client {
    /** A request or a body is a String or a byte[]. */
    record Response(int status, Object body) {}

    record Answer(String outcome, Response response) {}

    interface Work {
        Response run(Connection db, String scope, Object request) throws SQLException;
    }

    /** Run a statement, and return its first row by column name. */
    static Map<String, Object> query(Connection db, String sql, Object... parameters)
            throws SQLException {
        try (PreparedStatement statement = db.prepareStatement(sql)) {
            // A PgBouncer older than 1.21 loses track of statements prepared on the server.
            statement.unwrap(PGStatement.class).setPrepareThreshold(0);
            for (int i = 0; i < parameters.length; i++)
                statement.setObject(i + 1, parameters[i]);

            Map<String, Object> row = new HashMap<>();
            ResultSet rows = statement.execute() ? statement.getResultSet() : null;
            if (rows != null && rows.next())
                for (int i = 1; i <= rows.getMetaData().getColumnCount(); i++)
                    row.put(rows.getMetaData().getColumnLabel(i), rows.getObject(i));
            return row;
        }
    }

    /** Do the work unless this key has an answer already. */
    static Answer once(Connection db, String scope, String key, String operation, Object request,
                       Work work) throws SQLException {
        db.setAutoCommit(false);
        try {
            var found = query(db, "SELECT * FROM idem_reserve(?, ?, ?, ?)",
                              scope, key, request, operation);
            Response response;
            if (found.get("status") instanceof Integer status) {
                Object body = found.get("body");
                response = new Response(status, body != null ? body : found.get("body_binary"));
            } else {
                response = work.run(db, scope, request);
                query(db, "SELECT idem_complete(?, ?, ?, ?)",
                      scope, key, response.status(), response.body());
            }
            query(db, "COMMIT"); // db.commit() would prepare it on the server.
            return new Answer((String) found.get("outcome"), response);
        } catch (SQLException | RuntimeException error) {
            query(db, "ROLLBACK");
            throw error;
        }
    }

    static Response pay(Connection db, String customer, Object details) throws SQLException {
        var payment = query(db, """
            INSERT INTO payments (customer, details) VALUES (?, ?::json)
            RETURNING json_build_object('id', id, 'details', details)::text AS body""",
            customer, details);
        return new Response(201, payment.get("body"));
    }

    static Response upload(Connection db, String customer, Object scan) throws SQLException {
        var receipt = query(db, "INSERT INTO receipts (customer, scan) VALUES (?, ?) RETURNING scan",
                            customer, scan);
        return new Response(201, receipt.get("scan"));
    }

    public static void main(String[] args) throws IOException, SQLException {
        String operation = args[0], customer = args[1];
        Work work = Map.<String, Work>of("pay", Client::pay, "upload", Client::upload).get(operation);
        byte[] data = System.in.readAllBytes();
        Object request = operation.equals("pay") ? new String(data, UTF_8) : data;

        // jdbc:postgresql://localhost:5432/shop?user=shop&password=...
        try (Connection db = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
            for (String key : Arrays.copyOfRange(args, 2, args.length)) {
                Answer answer = once(db, customer, key, operation, request, work);
                Object body = answer.response().body();
                System.out.print(answer.outcome() + " " + answer.response().status() + " ");
                if (body != null)
                    System.out.write(body instanceof String text ? text.getBytes(UTF_8) : (byte[]) body);
                System.out.print("\n");
            }
        }
    }
}
