"""What a run leaves for the checker.  Times are the server's wall clock, in seconds."""

from dataclasses import dataclass, field
from typing import NamedTuple

# A lease's steps count down to the one that completes the key, which is a plain key's only one.
FINAL = 0
# The step of an effect that its client rolls back, or fails to commit.
DOOMED = -1


class Key(NamedTuple):
    name: str
    kind: str  # plain, lease or webhook
    ttl: float

    @property
    def first_step(self) -> int:
        return 2 if self.kind == "lease" else FINAL


class Answer(NamedTuple):
    """What one request was told."""

    key: Key
    outcome: str
    asked_at: float  # before the extension looked at the key
    answered_at: float  # and after
    response: int = 0  # a checksum of status, headers and body
    expires_at: float = 0
    impostor: bool = False  # it sent another body than the key's own
    primary: int = 0  # the number of failovers before it
    wal: int = 0  # the end of that primary's WAL


class Effect(NamedTuple):
    """A row of the business table."""

    key: str
    id: int
    step: int
    granted_at: float  # when its request was told to do the work
    done_at: float  # just before the checkpoint or completion
    response: int = 0
    expires_at: float = 0  # as idem_complete() returned it


class Failure(NamedTuple):
    """An error that cut a request short."""

    key: Key
    sqlstate: str
    message: str
    expected: bool


@dataclass
class History:
    keys: list[Key] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # The key of each effect whose commit both servers are known to have.
    acknowledged: dict[int, str] = field(default_factory=dict)
    # Replays whose clients then waited for the standby.
    confirmed: set[Answer] = field(default_factory=set)
    # How much of each former primary's WAL its successor had.
    inherited_wal: list[int] = field(default_factory=list)
    # Keys that a client gave up on, and whatever was still held at the end.
    stuck: list[str] = field(default_factory=list)
    # From the last primary, at the end.
    effects: list[Effect] = field(default_factory=list)
    # Lines of the servers' logs that no fault explains.
    complaints: list[str] = field(default_factory=list)
