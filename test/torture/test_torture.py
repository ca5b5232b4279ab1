"""A short torture passes, and builds that are broken on purpose do not."""

import os
from collections import Counter

import pytest

from harness import Installation, workspace
from torture.checker import check
from torture.workload import torture


def test_short_run_has_no_violation(installation):
    history, faults = torture(installation, seed=1, requests=15000, crashes=3)
    verdict = check(history)
    assert verdict.violations == []

    assert set(+faults) == {"cancel", "terminate", "immediate stop", "SIGKILL", "failover"}
    assert {answer.outcome for answer in history.answers} == {
        "new", "replay", "duplicate", "mismatch", "in_progress", "resumed"}
    for rule in ("acknowledged effects", "replays compared", "lives after an expiry"):
        assert verdict.judged[rule] > 500, rule


@pytest.mark.skipif("IDEM_MATRIX" in os.environ, reason="broken builds are tried by make test only")
@pytest.mark.parametrize("file, right, wrong, violation", [
    pytest.param("keys/finish.c", "found->row.token != token ||", "", "effect twice",
                 id="an old token still works"),
    pytest.param("table/expiry.c", "GetDatum(batch->now)",
                 "GetDatum(batch->now + USECS_PER_SEC)", "granted twice",
                 id="the purge is a second early"),
    pytest.param("keys/reserve.c", "= row->response.status;", "= Min(row->response.status, 201);",
                 "replay differs", id="a refusal is replayed as a success"),
])
def test_broken_build_is_caught(monkeypatch, file, right, wrong, violation):
    # More leases than usual, so that a short run has plenty of takeovers.
    monkeypatch.setattr("torture.workload.KINDS", ("plain", "lease"))
    with workspace() as folder:
        broken = Installation(folder)
        path = broken.copy_source() / "src" / file
        code = path.read_text()
        assert code.count(right) == 1, "the code has changed: break it in another way"
        path.write_text(code.replace(right, wrong))
        history, _ = torture(broken.install(), seed=1, requests=15000, crashes=0)
    found = Counter(violation.kind for violation in check(history).violations)
    assert violation in found
