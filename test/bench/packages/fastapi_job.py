"""A job that makes one call and then writes a row, on SQLAlchemy.  It runs on 1.1.0 too."""

from typing import Annotated, Any, Iterator

from fastapi import Depends, FastAPI
from fastapi.responses import JSONResponse
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from pg_idempotency.fastapi import Idempotency

INSERT = text("INSERT INTO payments (amount) VALUES (42)")

engine = create_engine("postgresql+psycopg://")
app = FastAPI()


def session() -> Iterator[Session]:
    with Session(engine) as db:
        yield db


def pay(lease: Any) -> JSONResponse:
    charge = lease.step("charge", str)
    lease.begin().execute(INSERT)
    return JSONResponse(charge, 201)


def write(db: Annotated[Session, Depends(session)]) -> None:
    db.execute(INSERT)


leased = Idempotency(session=session, scope=lambda: "user-1").leased("payment", pay)
app.post("/plain")(leased(lambda: None))
app.post("/writing")(leased(write))
