"""One payment in FastAPI with SQLAlchemy, as def and as async def, with and without protection."""

from typing import Annotated, AsyncIterator, Iterator

from fastapi import Depends, FastAPI
from pydantic import BaseModel
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from pg_idempotency.fastapi import Idempotency

engine = create_engine("postgresql+psycopg://", pool_size=8)
async_engine = create_async_engine("postgresql+psycopg://", pool_size=8)
app = FastAPI()


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    amount: Mapped[int]


class Order(BaseModel):
    customer: str
    amount: int


class Receipt(Order):
    id: int


def session() -> Iterator[Session]:
    with Session(engine) as db:
        yield db


async def async_session() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(async_engine) as db:
        yield db


async def caller() -> str:
    return "user-1"


Db = Annotated[Session, Depends(session)]
AsyncDb = Annotated[AsyncSession, Depends(async_session)]


def pay(db: Db, order: Order) -> Receipt:
    db.add(payment := Payment(**order.model_dump()))
    db.flush()
    return Receipt(id=payment.id, **order.model_dump())


async def pay_async(db: AsyncDb, order: Order) -> Receipt:
    return await db.run_sync(pay, order)


@app.post("/unprotected", status_code=201)
def pay_and_commit(db: Db, order: Order) -> Receipt:
    with db.begin():
        return pay(db, order)


@app.post("/async/unprotected", status_code=201)
async def pay_and_commit_async(db: AsyncDb, order: Order) -> Receipt:
    async with db.begin():
        return await pay_async(db, order)


def pay_through_the_engine(order: Order) -> Receipt:
    with Session(engine) as db, db.begin():
        return pay(db, order)


async def pay_through_the_engine_async(order: Order) -> Receipt:
    async with AsyncSession(async_engine) as db, db.begin():
        return await pay_async(db, order)


app.post("/ambient", status_code=201)(
    Idempotency(engine=engine, scope=caller).idempotent()(pay_through_the_engine))
app.post("/async/ambient", status_code=201)(
    Idempotency(engine=async_engine, scope=caller).idempotent()(pay_through_the_engine_async))
app.post("/idempotent", status_code=201)(
    Idempotency(session=session, scope=caller).idempotent()(pay))
app.post("/async/idempotent", status_code=201)(
    Idempotency(session=async_session, scope=caller).idempotent()(pay_async))
