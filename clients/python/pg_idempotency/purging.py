"""Deleting expired keys after a response, as the portable edition has no worker."""

import threading
import time
from collections.abc import Hashable

from . import queries
from .coroutines import run_now
from .errors import logger
from .transaction import Transaction

PAUSE_AFTER_ERROR = 60

due: dict[Hashable, float] = {}
under_way = threading.Lock()


def is_due(transaction: Transaction) -> bool:
    return (transaction.committed and not transaction.test_mode and not under_way.locked()
            and time.monotonic() >= due.get(transaction.pool, 0))


async def purge(transaction: Transaction) -> None:
    if not is_due(transaction) or not under_way.acquire(blocking=False):
        return
    pause = PAUSE_AFTER_ERROR
    try:
        (row,) = await transaction.aside(queries.PURGE, spare=False)
        pause = row["seconds"]
    except Exception as error:
        logger.warning("could not purge expired keys: %s", error)
    finally:
        due[transaction.pool] = time.monotonic() + pause
        under_way.release()


def purge_in_a_thread(transaction: Transaction) -> None:
    if is_due(transaction):
        threading.Thread(target=lambda: run_now(purge(transaction)), name="pg-idempotency purge",
                         daemon=True).start()
