"""What a run leaves for the checker.  Times are the server's wall clock, in seconds."""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

# A lease's steps count down to the one that completes the key, which is a plain key's only one.
FINAL = 0
# The step of an effect that its client rolls back, or fails to commit.
DOOMED = -1


class Key(NamedTuple):
    name: str
    kind: str  # plain, lease, webhook or once
    ttl: float
    scope: str = "shop"

    @property
    def first_step(self) -> int:
        return 2 if self.kind == "lease" else FINAL

    @property
    def parts(self) -> list["Key"]:
        """The keys that are stored for this one: for idem_once(), a batch of message ids."""
        if self.kind != "once":
            return [self]
        return [self._replace(name=f"{self.name}.{number}") for number in range(3)]


def checksum(status: int, content: str = " ") -> int:
    """One number for a response, which ends in its status.  The content is "headers body"."""
    return zlib.crc32(content.encode()) * 1000 + status


class Answer(NamedTuple):
    """What one request was told.  A replay is told only once its transaction has committed."""

    key: Key
    outcome: str  # for idem_once(), new or withheld
    asked_at: float  # before the extension looked at the key
    answered_at: float  # and after
    response: int = 0  # its checksum
    expires_at: float = 0
    impostor: bool = False  # it sent another body than the key's own
    lookup: bool = False  # it came from idem_lookup()
    view: str = ""  # the node, if it was asked under READ COMMITTED


class Effect(NamedTuple):
    """A row of the business table."""

    key: str
    id: int
    step: int
    granted_at: float  # when its request was told to do the work
    done_at: float  # just before the checkpoint, completion or claim
    response: int = 0
    expires_at: float = 0  # as idem_complete() returned it; for a message, the earliest it can be


class Receipt(NamedTuple):
    """A client's note that the commit of an effect was acknowledged."""

    key: str
    received_at: float
    node: str = ""


class Failure(NamedTuple):
    """An error that cut a request short."""

    key: Key
    sqlstate: str
    message: str
    expected: bool


class Leeway(NamedTuple):
    """Where the docs promise less than for the C extension on one machine."""

    snapshots: bool = False  # under REPEATABLE READ and SERIALIZABLE, any call may raise 40001
    shards: bool = False  # a node knows nothing of the reservations on another


@dataclass
class History:
    leeway: Leeway = Leeway()
    keys: list[Key] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # By effect.  Where there is a standby, it is known to have these too.
    acknowledged: dict[int, Receipt] = field(default_factory=dict)
    # When a client first set out to redact each key.
    redacted: dict[str, float] = field(default_factory=dict)
    # Keys that a client gave up on, and whatever was still held at the end.
    stuck: list[str] = field(default_factory=list)
    # From the last primary, at the end.
    effects: list[Effect] = field(default_factory=list)
    # Lines of the servers' logs that no fault explains.
    complaints: list[str] = field(default_factory=list)
