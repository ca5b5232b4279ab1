"""What the package raises itself.  Other errors of the database pass through as they are."""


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
