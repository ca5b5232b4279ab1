"""The cache's calls, for one scope and one tag."""

from typing import Any

from support.sql import Connection, row, value


def get(db: Connection, key: str = "k", wait: str | None = None) -> Any:
    return row(db, "SELECT * FROM idem_cache_get('s', %s, '{tag}', %s, '1 h')", key, wait)


def put(db: Connection, token: int, key: str = "k", ttl: str = "1 h") -> Any:
    return value(db, "SELECT idem_cache_put('s', %s, %s, 'value', %s)", key, token, ttl)


def fill(db: Connection, key: str = "k", ttl: str = "1 h") -> None:
    assert put(db, get(db, key).token, key, ttl)


def invalidate(db: Connection) -> None:
    db.execute("SELECT idem_cache_invalidate_tag('tag')")


def count(db: Connection, table: str) -> Any:
    return value(db, f"SELECT count(*) FROM idem_store.cache_{table}")


def pause_before(db: Connection, write: str, table: str) -> None:
    """Have each such write to a table of the cache wait for advisory lock 1."""
    db.execute(f"""
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_xact_lock(1);
            RETURN coalesce(NEW, OLD);
        END $$;
        CREATE TRIGGER pause BEFORE {write} ON idem_store.cache_{table}
            FOR EACH ROW EXECUTE FUNCTION pause()""")
