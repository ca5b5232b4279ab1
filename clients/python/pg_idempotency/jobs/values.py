"""A job's input and results, as the JSON text that is saved."""

import dataclasses
import enum
import json
from typing import Any

from ..errors import UsageError
from ..messages import as_text


def saveable(value: object, what: str) -> str:
    """Escapes carry what PostgreSQL's text cannot hold, such as half an emoji."""
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":"), default=simplified)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{what} cannot be saved ({error}): return only the parts that the job "
                         "needs, such as an id") from error


def simplified(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(type(value)):
        return dataclasses.asdict(value)
    if hasattr(type(value), "model_dump"):  # A model of Pydantic's.
        return value.model_dump(mode="json", by_alias=True)
    return as_text(value)
