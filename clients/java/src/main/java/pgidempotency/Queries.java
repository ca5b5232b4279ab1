package pgidempotency;

/** Every statement that the package sends, as clients/PROTOCOL.md gives them. */
final class Queries {
    /** The first statement of a transaction notes the role, and the one after the user's code restores it. */
    private static final String OPENS = " pg_catalog.current_setting('role') AS role";
    private static final String CLOSES = " FROM pg_catalog.set_config('role', ?, true)";
    private static final String RESERVES = "SELECT *, idem_http_final() AS final," + OPENS + " FROM ";

    /** A COMMIT runs the query of a held cursor, so it fails while this one is open. A ROLLBACK closes it. */
    static final String GUARD = "DECLARE idem_guard CURSOR WITH HOLD FOR"
            + " SELECT pg_catalog.current_setting('only pg-idempotency may end this transaction')";
    static final String UNGUARD = "; CLOSE idem_guard";

    static final String RESERVE = RESERVES + "idem_http_reserve(?, ?, ?, ?, ?::bytea, ?, ?::interval, ?::interval)";
    static final String RECEIVE = RESERVES
            + "idem_webhook_receive(?, ?, ?::jsonb, ?::bytea, ?::text[], ?, ?::interval, ?::interval)";
    static final String ONCE = "SELECT *," + OPENS
            + " FROM idem_store.once_reserve(?, ?, ?::bytea, ?, ?::interval, ?::interval)";
    static final String COMPLETE = "SELECT idem_store.http_complete(?, ?, ?, ?::bytea, ?::jsonb)" + CLOSES;
    static final String RESTORE_ROLE = "SELECT 1" + CLOSES;
    static final String ISOLATE = "SET TRANSACTION ISOLATION LEVEL ";
    static final String SETTLE = "SELECT idem_store.call_settle()";
    static final String PURGE = "SELECT idem_purge_if_due() AS seconds";

    static final String JOB_RESERVE = RESERVES
            + "idem_store.job_reserve(?, ?, ?, ?, ?, ?::bytea, ?::interval, ?::interval, ?::interval, ?::interval)";
    static final String JOB_RECEIVE = "SELECT * FROM idem_store.job_receive(?, ?, ?, ?::jsonb, ?::bytea,"
            + " ?::text[], ?, ?::interval, ?::interval, ?::interval, ?::interval)";
    static final String JOB_START = "SELECT idem_store.job_start(?, ?, ?, ?, ?, ?::jsonb)" + CLOSES;
    static final String JOB_CALL = "SELECT idem_store.job_call(?, ?, ?, ?, ?) AS key";
    static final String JOB_RENEW = "SELECT idem_store.job_renew(?, ?, ?)";
    static final String JOB_SAVE = "SELECT idem_store.job_save(?, ?, ?, ?, ?)";
    static final String JOB_ENTER = "SELECT idem_store.job_enter(?, ?, ?, ?)," + OPENS;
    static final String JOB_SAVE_ROWS = JOB_SAVE + CLOSES;
    static final String JOB_COMPLETE = "SELECT idem_store.job_complete(?, ?, ?, ?, ?::bytea, ?::jsonb)" + CLOSES;
    static final String JOB_FAIL = "SELECT * FROM idem_store.job_fail(?, ?, ?, ?, ?, ?, ?, ?::bytea, ?::jsonb)";
    static final String JOB_DUE = "SELECT scope, key, name FROM idem_store.job_due()";
    static final String JOB_CLAIM =
            "SELECT * FROM idem_store.job_claim(?, ?, ?, ?::interval, ?::interval, ?::interval)";

    static final String INSTALL_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('pg-idempotency install', 0))";
    static final String INSTALLED = """
            SELECT (SELECT extversion FROM pg_extension WHERE extname = 'idempotency') AS extension,
                   (SELECT default_version FROM pg_available_extensions WHERE name = 'idempotency') AS offered,
                   (SELECT pg_has_role(nspowner, 'USAGE')
                    FROM pg_namespace JOIN pg_proc ON pronamespace = pg_namespace.oid
                    WHERE nspname = 'idem_store' AND proname = 'portable_version') AS owns_portable""";
    static final String PORTABLE_VERSION = "SELECT idem_store.portable_version() AS version";
    static final String LIMIT_LOCK_WAITS = "SELECT pg_catalog.set_config('lock_timeout', '5s', true)"
            + " WHERE pg_catalog.current_setting('lock_timeout') = '0'";

    private Queries() { }
}
