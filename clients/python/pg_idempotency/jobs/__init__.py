"""Work that calls another service, which a rollback cannot undo.

The rules are in the database.  docs/gateway.md gives them to users, and clients/PROTOCOL.md says
which statements follow from them.
"""

from .finisher import Finished, Open, finish_due
from .inbox import serving
from .job import Job
from .lease import AsyncLease, Lease
from .worker import Worker

__all__ = ["AsyncLease", "Finished", "Job", "Lease", "Open", "Worker", "finish_due", "serving"]
