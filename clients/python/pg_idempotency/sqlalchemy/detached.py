"""Transactions for a job that runs with no request around it."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from sqlalchemy.orm import Session

from ..coroutines import resolved
from ..jobs import Open
from ..options import Route
from .transaction import EngineTransaction


def plain_session(bind: Any) -> object:
    if not bind.dialect.is_async:
        return Session(bind)
    from sqlalchemy.ext.asyncio import AsyncSession
    return AsyncSession(bind, expire_on_commit=False)


def detached(engine: Any, sessionmaker: Callable[..., Any] | None) -> Open:
    """A job's handle is a new session or, if there is no sessionmaker, the engine."""
    if engine.dialect.is_async and not hasattr(engine, "sync_engine"):
        from sqlalchemy.ext.asyncio import AsyncEngine
        engine = AsyncEngine(engine)

    @contextlib.asynccontextmanager
    async def open(route: Route) -> AsyncIterator[EngineTransaction]:
        sessions = [sessionmaker(bind=engine)] if sessionmaker else []
        try:
            yield EngineTransaction(route, False, engine, sessions)
        finally:
            for session in sessions:
                await resolved(session.close())
    return open
