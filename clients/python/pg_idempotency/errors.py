"""What the package raises itself.  Other errors of the database pass through as they are."""

import logging

logger = logging.getLogger("pg_idempotency")


class IdempotencyError(Exception):
    """The base of the others."""


class UsageError(IdempotencyError):
    """A mistake in the calling program.  The message says how to mend it."""


class Mismatch(IdempotencyError):
    """The key was used for another request."""


class InProgress(IdempotencyError):
    """Another transaction holds the key.  Try again in retry_after seconds."""

    def __init__(self, retry_after: int) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"another transaction holds the key; retry in {self.retry_after} s"


class LeaseLost(IdempotencyError):
    """Another attempt has taken the lease over (SQLSTATE ID004)."""


class Unavailable(IdempotencyError):
    """The database cannot be reached, or it is not known whether a commit will last."""


class TimedOut(IdempotencyError):
    """The request has taken longer than its timeout, and its transaction has been ended."""


def sqlstate_of(error: BaseException | None) -> str | None:
    """The SQLSTATE of any driver's error, or of the error that a framework has wrapped."""
    if error is None:
        return None
    return (getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
            or sqlstate_of(error.__cause__))
