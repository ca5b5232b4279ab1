"""Idempotent requests on PostgreSQL.  The wrappers are in pg_idempotency.django and .fastapi."""

from .errors import IdempotencyError, InProgress, LeaseLost, Mismatch, UsageError
from .installing import install, install_async
from .leases import AsyncLease, Finished, Lease
from .messages import is_final
from .plain import Result, once, once_async

__all__ = ["AsyncLease", "Finished", "IdempotencyError", "InProgress", "Lease", "LeaseLost",
           "Mismatch", "Result", "UsageError", "install", "install_async", "is_final", "once",
           "once_async"]
