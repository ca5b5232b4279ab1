"""A shop that was written without us is wrapped by the README's diff, and killed under load."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import re
import shutil
import sys
import threading
import time
from pathlib import Path

import httpx

from harness import run, wait_until
from harness.program import Program

PACKAGE = Path(__file__).parents[1]
CLIENTS, KILLS, STOCK = 12, 3, 1_000_000


def wrapped_shop(folder):
    shop = shutil.copytree(PACKAGE / "tests/shop", folder / "shop")
    (diff,) = re.findall(r"^```diff\n(.*?)^```", (PACKAGE / "README.md").read_text(),
                         re.DOTALL | re.MULTILINE)
    before, after = ("".join(line[1:] or "\n" for line in diff.splitlines(True) if line[0] != sign)
                     for sign in "+-")
    main = (shop / "main.py").read_text()
    assert before in main
    (shop / "main.py").write_text(main.replace(before, after))
    return shop


def test_each_key_has_one_order_and_the_pool_never_freezes(db, tmp_path):
    shop = wrapped_shop(tmp_path)
    run(sys.executable, "-c", "from database import *; Base.metadata.create_all(engine)", cwd=shop)
    db.execute("INSERT INTO shop_stock VALUES ('book', %s)", [STOCK])
    stopping, numbers, told = threading.Event(), itertools.count(), {}

    def buy(client, key):
        """The order's id, or None if the client must retry."""
        with contextlib.suppress(httpx.TransportError):
            answer = client.post(f"http://127.0.0.1:{server.port}/orders",
                                 json={"product": "book", "reference": key},
                                 headers={"Idempotency-Key": key, "X-User": "1"})
            assert answer.status_code in (201, 409), server.log()
            return answer.json().get("id")
        time.sleep(0.1)

    def customer(client):
        while not stopping.is_set():
            key = str(next(numbers))
            told[key] = wait_until(lambda: buy(client, key), 120)

    def wait_for_orders():
        goal = len(told) + random.randrange(CLIENTS, 3 * CLIENTS)
        wait_until(lambda: len(told) >= goal or any(it.done() for it in customers), 120)

    with (Program(["sh", "-c", 'exec "$0" -m uvicorn --port "$PORT" --log-level warning main:app',
                   sys.executable], shop, {**os.environ, "PYTHONPATH": str(PACKAGE)}) as server,
          httpx.Client(trust_env=False, timeout=60) as client,
          concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool):
        customers = [pool.submit(customer, client) for _ in range(CLIENTS)]
        try:
            for _ in range(KILLS):
                wait_for_orders()
                server.restart()
            wait_for_orders()
        finally:
            stopping.set()
        assert [it.exception() for it in customers] == [None] * CLIENTS

    assert sorted(db.execute("SELECT reference, id FROM shop_orders")) == sorted(told.items())
    assert db.execute('SELECT "left" FROM shop_stock').fetchone() == (STOCK - len(told),)
