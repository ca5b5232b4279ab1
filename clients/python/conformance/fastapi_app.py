"""The conformance application in FastAPI, whose endpoints are def or async def as ADAPTER says."""

import asyncio
import contextlib
import contextvars
import functools
import os
from typing import Annotated, Any, AsyncIterator, Callable, Iterator

from fastapi import (BackgroundTasks, Depends, FastAPI, Form, HTTPException, Request, Response,
                     UploadFile)
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel
from sqlalchemy import create_engine, exc, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import shop
from pg_idempotency import AsyncLease, Lease
from pg_idempotency.fastapi import Idempotency

IS_ASYNC = os.environ["ADAPTER"] == "fastapi-async"
engine: Any = (create_async_engine if IS_ASYNC else create_engine)(
    "postgresql+psycopg://", pool_size=2, max_overflow=0, pool_timeout=60)
switch: contextvars.ContextVar[str | None] = contextvars.ContextVar("switch")
late_writes: set[asyncio.Task[None]] = set()


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str]
    switch: Mapped[str | None]


class Note(BaseModel):
    note: str


def sync_session() -> Iterator[Session]:
    with Session(engine) as session:
        yield session


async def async_session() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(engine, close_resets_only=False) as session:
        yield session


async def caller(request: Request) -> str:
    number = shop.caller_of(request.headers.get("Authorization"))
    if number is None:
        raise HTTPException(401)
    return number and f"user-{number}"


async def whole_body(request: Request) -> bytes:
    if switch.get() == "drain":
        async for _ in request.stream():
            pass
        return b""
    return await request.body()


get_session: Callable[[], Any] = async_session if IS_ASYNC else sync_session
Db = Annotated[Any, Depends(get_session)]
idempotency = Idempotency(session=get_session, scope=caller)
app = FastAPI()


@app.middleware("http")
async def echo(request: Request, handle: Callable[[Request], Any]) -> Any:
    switch.set(request.headers.get("X-Do"))
    response = await handle(request)
    response.headers.update({echoed: request.headers[name] for name, echoed in shop.ECHOED.items()
                             if name in request.headers})
    return response


app.add_middleware(GZipMiddleware)
app.add_exception_handler(RequestValidationError, lambda *_: JSONResponse({}, 400))


def endpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each endpoint is written once.  This makes an async def of it, for an AsyncSession."""
    @functools.wraps(function)
    async def twin(db: AsyncSession, **arguments: Any) -> Any:
        if switch.get() == "timeout":
            late_writes.add(asyncio.create_task(write_late(db)))
        return await db.run_sync(function, **arguments)
    return twin if IS_ASYNC else function


async def write_late(db: AsyncSession) -> None:
    await asyncio.sleep(0.1)
    with contextlib.suppress(exc.SQLAlchemyError):
        await db.run_sync(pay, "late")


def pay(db: Session, note: str) -> dict[str, Any]:
    payment = Payment(note=note, switch=switch.get())
    db.add(payment)
    db.flush()
    return {"id": payment.id, "note": note}


@endpoint
def payments(db: Db, body: Note, response: Response, tasks: BackgroundTasks) -> Any:
    payment, do = pay(db, body.note), switch.get()
    if do == "throw-http":
        raise HTTPException(403)
    if do in shop.SQL:
        with contextlib.suppress(exc.DBAPIError):
            db.execute(text(shop.SQL[do]))
    if do == "after":
        tasks.add_task(shop.gateway, "after")
    if do == "stream":
        return StreamingResponse(iter(["one", "two"]), 201)
    if answer := shop.unusual_answer(do, payment):
        return Response(answer.body, answer.status, answer.headers)
    response.status_code = shop.status_for(do, 201)
    response.set_cookie("seen", payment["id"])
    response.headers["Location"] = f"/payments/{payment['id']}"
    response.headers.append("Link", "</a>")
    response.headers.append("Link", "</b>")
    return payment


app.post("/payments")(idempotency.idempotent()(payments))
app.patch("/payments")(idempotency.idempotent()(payments))
app.post("/options")(idempotency.idempotent(required=False, **shop.OPTIONS)(payments))


@app.get("/payments")
@idempotency.idempotent()
@endpoint
def nothing(db: Db) -> dict[str, str]:
    return {}


@app.post("/raw")
@idempotency.idempotent()
@endpoint
def raw(db: Db, body: Annotated[bytes, Depends(whole_body)]) -> Response:
    payment = pay(db, str(len(body)))
    return Response(body, 201, {"Location": f"/payments/{payment['id']}"},
                    "application/octet-stream")


@app.post("/form", status_code=201)
@idempotency.idempotent()
@endpoint
def form(db: Db, note: Annotated[str, Form()], file: UploadFile | None = None) -> dict[str, Any]:
    return pay(db, note + (file.file.read().decode() if file else ""))


def charge(lease: Lease) -> Response:
    authorized = lease.step("authorize", lambda key: shop.gateway("authorize", key))
    if authorized and authorized.get("declined"):
        return JSONResponse({}, 402)
    captured = lease.step("capture", lambda key: shop.gateway("capture", key))
    payment = pay(lease.begin(), lease.input["note"])
    return JSONResponse({**payment, "authorize": authorized, "capture": captured}, 201)


async def charge_async(lease: AsyncLease) -> Response:
    async def step(name: str) -> Any:
        return await lease.step(name, lambda key: asyncio.to_thread(shop.gateway, name, key))

    authorized = await step("authorize")
    if authorized and authorized.get("declined"):
        return JSONResponse({}, 402)
    captured = await step("capture")
    payment = await (await lease.begin()).run_sync(pay, lease.input["note"])
    return JSONResponse({**payment, "authorize": authorized, "capture": captured}, 201)


@app.post("/charges")
@idempotency.leased("charge", charge_async if IS_ASYNC else charge)
@endpoint
def charges(db: Db, body: Note) -> Note:
    return body


@app.post("/finish")
async def finish(db: Db) -> None:
    await (idempotency.finish_abandoned_async(db) if IS_ASYNC
           else asyncio.to_thread(idempotency.finish_abandoned, db))


@app.post("/webhook")
@idempotency.webhook(**shop.WEBHOOK)
@endpoint
def hook(db: Db, body: Annotated[bytes, Depends(whole_body)]) -> Response:
    payment = pay(db, Note.model_validate_json(body).note)
    return JSONResponse({"id": payment["id"]}, shop.status_for(switch.get(), 200))
