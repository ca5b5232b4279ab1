"""A short torture passes, and builds that are broken on purpose do not."""

import os

import pytest

from harness import Installation, workspace
from harness.citus import has_citus
from torture.checker import check
from torture.portable import Portable
from torture.replicated import Replicated
from torture.sharded import Sharded
from torture.workload import torture


def violations(history):
    return {violation.kind for violation in check(history).violations}


@pytest.mark.parametrize("edition", [Replicated, Portable], ids=["extension", "portable"])
def test_short_run_has_no_violation(installation, edition):
    servers = edition(installation, seed=1)
    history = torture(servers, requests=10000, crashes=3)
    verdict = check(history)
    assert verdict.violations == []

    assert set(+servers.faults) == {"cancel", "terminate", "immediate stop", "SIGKILL", "failover"}
    assert {answer.outcome for answer in history.answers} == {
        "new", "replay", "duplicate", "mismatch", "in_progress", "resumed", "withheld", "absent"}
    for rule in ("acknowledged effects", "replays compared", "lives after an expiry"):
        assert verdict.judged[rule] > 500, rule
    assert verdict.judged["replays of a redacted response"] > 0


def test_short_run_on_citus_has_no_violation(installation):
    if not has_citus(installation):
        pytest.skip("Citus is not installed for this server")
    verdict = check(torture(Sharded(installation, seed=1), requests=2000, crashes=2))
    assert verdict.violations == []
    for rule in ("replays compared", "lives after an expiry"):
        assert verdict.judged[rule] > 100, rule


def test_failovers_lose_replays_that_do_not_wait_for_the_standby(installation):
    servers = Replicated(installation, seed=1, synchronous_replay=False)
    servers.CRASHES = ("failover",)
    found = violations(torture(servers, requests=1500, crashes=2))
    assert "replay without an effect" in found
    assert found <= {"replay without an effect", "message dropped"}


@pytest.mark.release
@pytest.mark.skipif("IDEM_MATRIX" in os.environ, reason="broken builds are tried on one version")
@pytest.mark.parametrize("file, right, wrong, violation", [
    pytest.param("keys/finish.c", "found->row.token != token ||", "", "effect twice",
                 id="an old token still works"),
    pytest.param("table/expiry.c", "GetDatum(batch->now)",
                 "GetDatum(batch->now + USECS_PER_SEC)", "granted twice",
                 id="the purge is a second early"),
    pytest.param("keys/reserve.c", "= row->response.status;", "= Min(row->response.status, 201);",
                 "replay differs", id="a refusal is replayed as a success"),
    pytest.param("keys/reserve.c", "if (claimed || key_is_alive(&probe))",
                 "if (claimed || key_is_alive(&probe) || key_is_held(&probe))", "message dropped",
                 id="idem_once does not wait for a rival"),
])
def test_broken_build_is_caught(monkeypatch, file, right, wrong, violation):
    # More leases and messages than usual, so that a short run has plenty of takeovers and rivals.
    monkeypatch.setattr("torture.workload.KINDS", ("plain", "lease", "lease", "once"))
    with workspace() as folder:
        # With the sound build in place, only the broken file is compiled.
        broken = Installation(folder).install()
        path = broken.source / "src" / file
        code = path.read_text()
        assert code.count(right) == 1, "the code has changed: break it in another way"
        path.write_text(code.replace(right, wrong))
        history = torture(Replicated(broken.install(), seed=1), requests=15000, crashes=0)
    assert violation in violations(history)
