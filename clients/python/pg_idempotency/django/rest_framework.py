"""What REST framework must be told about a wrapped view, before it runs the view."""

import functools
import io
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from django.conf import settings

from ..options import Route


def adapted(wrapper: Any, route: Route) -> Any:
    """@api_view takes these attributes from its function."""
    if route.webhook and "rest_framework.views" in sys.modules:
        from rest_framework.settings import api_settings
        wrapper.parser_classes = keeping_body(
            getattr(wrapper, "parser_classes", api_settings.DEFAULT_PARSER_CLASSES))
        return WebhookMethod(wrapper)
    if "drf_spectacular" in settings.INSTALLED_APPS and not hasattr(wrapper, "schema"):
        from .spectacular import schema_for
        wrapper.schema = schema_for(route)
    return wrapper


def keeping_body(parsers: Iterable[type]) -> list[type]:
    """A throttle may have the body parsed before the view, and a signature is of its bytes."""
    class KeepsBody:
        def parse(self, stream: Any, media_type: str, context: dict[str, Any]) -> Any:
            parser: Any = super()
            return parser.parse(io.BytesIO(context["request"].body), media_type, context)

    return [type(parser.__name__, (KeepsBody, parser), {}) for parser in parsers]


class WebhookMethod:
    """A function that learns which class it is a method of, if any."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, view: object, owner: type) -> Any:
        return self if view is None else types.MethodType(self, view)

    def __set_name__(self, owner: Any, name: str) -> None:
        if hasattr(owner, "parser_classes"):
            owner.parser_classes = keeping_body(owner.parser_classes)
