"""The Idempotency-Key header, against the public tests of Structured Field strings."""

import json

from support.sql import row
from support.vectors import vectors


def test_structured_field_vectors(db):
    cases = [case for path in sorted(vectors("structured-fields").glob("*.json"))
             for case in json.loads(path.read_text())]
    counts = {"new": 0, "invalid": 0}
    for case in cases:
        header = ", ".join(case["raw"])
        if not header.startswith('"') or "\0" in header:  # SQL text cannot hold a zero byte
            continue
        key = None if case.get("must_fail") else case["expected"][0]
        expected = ("new", key) if key and len(key) <= 255 else ("invalid", None)
        with db.transaction(force_rollback=True):
            assert row(db, "SELECT outcome, key FROM idem_http_reserve('a', 'POST', '/', %s, '')",
                       header) == expected, case["name"]
        counts[expected[0]] += 1
    assert min(counts.values()) > 90, counts
