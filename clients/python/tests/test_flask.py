"""What the conformance suite cannot show of Flask."""

import io

import pytest
from flask import Flask, request
from sqlalchemy import create_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from pg_idempotency import UsageError
from pg_idempotency.flask import Idempotency
from sites import Payment, insert


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request):
    engine = create_engine(f"postgresql+{request.param}://", pool_size=1, max_overflow=0)
    yield engine
    engine.dispose()


@pytest.fixture
def app():
    app = Flask(__name__)
    app.testing = True
    return app


def send(app, **options):
    return app.test_client().post("/", headers={"Idempotency-Key": "k"}, **options)


def test_a_scoped_session_joins_and_an_unwrapped_view_is_unaffected(app, engine, notes):
    session, statuses = scoped_session(sessionmaker(engine)), [201, 500]
    app.teardown_appcontext(lambda _: session.remove())

    @app.post("/plain")
    def pay():
        session.add(Payment(note=request.path))
        session.commit()
        return {}, statuses.pop() if statuses else 200

    idempotency = Idempotency(session=session, scope=lambda request: "alice")
    app.add_url_rule("/", "wrapped", idempotency.idempotent()(pay), methods=["POST"])
    assert [send(app).status_code for _ in range(3)] == [500, 201, 201]
    assert (app.test_client().post("/plain").status_code, notes()) == (200, ["/", "/plain"])


def test_a_form_that_was_parsed_before_the_wrapper_counts_by_its_content(app, engine):
    app.before_request(lambda: request.form["a"] and None)
    idempotency = Idempotency(engine=engine, scope=lambda request: "alice")
    app.post("/")(idempotency.idempotent()(lambda: request.files["file"].read()))
    answers = [send(app, data={"a": "1", "file": (io.BytesIO(content), "f")})
               for content in (b"one", b"one", b"two")]
    assert [(it.status_code, it.data[:3]) for it in answers[:2]] == [(200, b"one")] * 2
    assert answers[2].status_code == 422


def test_the_decorator_above_the_route_is_an_error(app, engine):
    idempotency = Idempotency(engine=engine, scope=lambda request: "alice")
    idempotency.init_app(app)
    idempotency.idempotent()(app.post("/")(lambda: {}))
    for _ in range(2):
        with pytest.raises(UsageError, match="not protected"):
            send(app)


def test_the_timeout_covers_the_wait_for_a_connection(app, engine):
    idempotency = Idempotency(engine=engine, scope=lambda request: "alice", timeout="100 ms")
    app.post("/")(idempotency.idempotent()(lambda: {}))
    with engine.connect():
        assert send(app).json["code"] == "timeout"
    with engine.connect():  # The connection that came too late has gone back.
        assert engine.pool.checkedout() == 1


def test_in_test_mode_the_engine_leads_to_the_tests_transaction(app, engine, notes):
    statuses = [201, 500]
    with engine.connect() as connection, connection.begin() as test:
        session = Session(connection, join_transaction_mode="create_savepoint")

        @app.post("/")
        @Idempotency(session=session, scope=lambda request: "alice", test_mode=True).idempotent()
        def pay():
            insert(session)
            session.commit()
            with engine.begin() as own:
                insert(own)
            insert(session)
            return {}, statuses.pop()

        assert [send(app).status_code for _ in range(3)] == [500, 201, 201]
        assert (session.query(Payment).count(), notes()) == (3, [])
        test.rollback()
