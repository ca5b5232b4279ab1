"""Transactions for a job that runs with no request around it."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from sqlalchemy.orm import Session

from ..coroutines import resolved
from ..jobs import Open
from ..options import Route
from .transaction import EngineTransaction


def with_new_session(engine: Any) -> Open:
    engine = getattr(engine, "sync_engine", engine)

    @contextlib.asynccontextmanager
    async def open(route: Route) -> AsyncIterator[EngineTransaction]:
        session: Any
        if engine.dialect.is_async:
            from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession
            session = AsyncSession(AsyncEngine(engine), expire_on_commit=False)
        else:
            session = Session(engine)
        try:
            yield EngineTransaction(route, False, engine, [session])
        finally:
            await resolved(session.close())
    return open
