"""A DEFAULT_SCHEMA_CLASS that adds the header and the refusals to drf-spectacular's document."""

from typing import Any

from drf_spectacular import openapi
from rest_framework.settings import api_settings

from ..openapi import describe
from ..options import Route


class AutoSchema(openapi.AutoSchema):
    route: Route | None = None  # That of a function below @api_view, which hides the function.

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        name = getattr(self.view, "action", None) or self.method.lower()
        route = getattr(getattr(self.view, name, None), "idempotency_route", self.route)
        if operation and route and self.method != "GET":
            describe(operation, route)
        return operation


def schema_for(route: Route) -> Any:
    default: Any = api_settings.DEFAULT_SCHEMA_CLASS
    return type(default.__name__, (default,), {"route": route})()
