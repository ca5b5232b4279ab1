"""Doing what FastAPI would do with an endpoint's value, but before the commit."""

from collections.abc import Iterable
from typing import Any

import fastapi
import pydantic
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import ResponseValidationError

MODEL_OPTIONS = ("include", "exclude", "by_alias", "exclude_unset", "exclude_defaults",
                 "exclude_none")


def routes_of(app: Any) -> Iterable[Any]:
    """The application's routes, each with what the routers that include it have added."""
    # Before FastAPI had this function, include_router() made such copies of the routes.
    yield from getattr(fastapi.routing, "iter_route_contexts", iter)(app.routes)


def settings_of(http: fastapi.Request) -> tuple[Any, pydantic.TypeAdapter[Any] | None]:
    """The request's route as it was included, and what checks its response model."""
    declared, path = http.scope["route"], http.scope["path"].removeprefix(
        http.scope.get("root_path", ""))
    known = vars(http.app.state).setdefault("pg_idempotency", {})
    if id(declared) not in known:
        model = declared.response_model
        known[id(declared)] = (
            [it for it in routes_of(http.app) if getattr(it, "original_route", it) is declared],
            pydantic.TypeAdapter(model) if model else None)
    routes, adapter = known[id(declared)]
    if len(routes) > 1:
        routes = [route for route in routes if route.path_regex.match(path)]
    return routes[0] if routes else declared, adapter


def render(http: fastapi.Request, value: object, shared: fastapi.Response) -> fastapi.Response:
    route, adapter = settings_of(http)
    if adapter is None:
        content = jsonable_encoder(value)
    else:
        try:
            checked = adapter.validate_python(value, from_attributes=True)
        except pydantic.ValidationError as error:
            raise ResponseValidationError(error.errors(include_url=False), body=value) from error
        content = adapter.dump_python(checked, mode="json", **{
            name: getattr(route, "response_model_" + name) for name in MODEL_OPTIONS})

    status = shared.status_code or route.status_code
    kind = getattr(route.response_class, "value", route.response_class)  # It may be a Default().
    response: fastapi.Response = kind(content, **{"status_code": status} if status else {})
    if response.status_code in (204, 205, 304):
        response.body = b""
    response.raw_headers += shared.raw_headers
    return response
