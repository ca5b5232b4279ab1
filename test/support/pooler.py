"""PgBouncer in transaction mode."""

import contextlib
import shutil
import subprocess
from typing import Iterator

import psycopg

from harness import Cluster, free_port, wait_until
from harness.installation import server_account
from support.processes import is_listening
from support.sql import value

PGBOUNCER = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"


@contextlib.contextmanager
def transaction_pool(server: Cluster, database: str, user: str, password: str) -> Iterator[int]:
    """The port of a pool that gives each transaction the next of three server connections."""
    port = free_port()
    users, settings = server.folder / "users.txt", server.folder / "pgbouncer.ini"
    users.write_text(f'"{user}" "{password}"\n')
    settings.write_text("\n".join([
        "[databases]", f"{database} = host={server.host} port={server.port}",
        "[pgbouncer]", "listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =",
        "auth_type = md5", f"auth_file = {users}", "pool_mode = transaction",
        "default_pool_size = 3", "server_round_robin = 1",
        "ignore_startup_parameters = extra_float_digits", ""]))
    for path in (users, settings):
        path.chmod(0o644)

    def listening() -> bool:
        assert process.poll() is None
        return is_listening(port)

    with subprocess.Popen([PGBOUNCER, settings], **server_account()) as process:
        try:
            wait_until(listening)
            dsn = f"host=127.0.0.1 port={port} dbname={database} user={user} password={password}"
            with contextlib.ExitStack() as stack:
                clients = [stack.enter_context(psycopg.connect(dsn)) for _ in range(3)]
                assert len({value(db, "SELECT pg_backend_pid()") for db in clients}) == 3
            yield port
        finally:
            process.kill()
