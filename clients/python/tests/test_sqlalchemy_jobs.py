"""What the conformance suite cannot show of jobs on SQLAlchemy."""

import asyncio

import pytest
from fastapi.responses import JSONResponse
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from harness import wait_until
from sites import Payment, Site, insert


@pytest.fixture
def site(request):
    with Site(request.param).running() as running:
        yield running


def route(site, work, handler=lambda db: {}):
    site.app.post("/")(site.idempotency.leased("charge", work)(site.endpoint(handler)))
    return lambda: site.client.post("/", headers={"Idempotency-Key": "k"})


def count(db):
    return db.scalar(select(func.count(Payment.id)))


@pytest.mark.parametrize("site", ["psycopg", "psycopg2"], indirect=True)
@pytest.mark.parametrize("rows", [0, 1])
def test_a_session_of_the_jobs_own_reads_between_steps(site, rows):
    def work(lease):
        counts = []
        for step in "ab":
            with Session(site.engine) as db:
                counts.append(count(db))
            lease.transaction(step, insert)
        return JSONResponse(counts)

    send = route(site, work, lambda db: db.add_all([Payment(note="input")] * rows))
    assert send().json() == [rows, rows + 1]


@pytest.mark.parametrize("site", ["psycopg"], indirect=True)
def test_the_wrappers_session_reads_between_steps_on_a_pool_of_one(site):
    def work(lease):
        counts = [count(sessions[0])]
        lease.step("charge", str)
        counts.append(count(sessions[0]))
        lease.transaction("order", insert)
        return JSONResponse([*counts, count(sessions[0])])

    sessions = []
    assert route(site, work, sessions.append)().json() == [0, 0, 1]


@pytest.mark.parametrize("site", ["psycopg_async", "asyncpg"], indirect=True)
def test_a_step_is_saved_though_the_job_stops_waiting_for_it(site, db):
    async def work(lease):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(lease.step("charge", lambda key: asyncio.sleep(0.2, 7)), 0.01)
        return JSONResponse({}, 201)

    assert route(site, work)().status_code == 201
    assert db.execute("SELECT result FROM idem_job_steps('alice', 'k')").fetchall() == [({},), (7,)]


@pytest.mark.parametrize("site", ["psycopg2", "asyncpg"], indirect=True)
def test_a_worker_in_the_lifespan_finishes_a_job(site, notes):
    def work(lease):
        lease.step("charge", lambda key: 1 / (lease.attempt - 1))
        lease.begin().add(Payment(note="paid"))

    async def work_async(lease):
        await lease.step("charge", lambda key: asyncio.sleep(0, 1 / (lease.attempt - 1)))
        (await lease.begin()).add(Payment(note="paid"))

    send = route(site, work_async if site.is_async else work)
    worker = site.idempotency.worker(site.given, interval="20 ms")
    with site.client.portal.wrap_async_context_manager(worker) if site.is_async else worker:
        assert send().status_code == 503
        wait_until(notes)
    assert (send().status_code, notes()) == (204, ["paid"])
