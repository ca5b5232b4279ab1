"""Django's and REST framework's requests and responses, to and from ours."""

import contextlib
import io
from typing import Any

from django.core.exceptions import BadRequest, RequestDataTooBig
from django.http import HttpResponse, HttpResponseBase, QueryDict, RawPostDataException

from ..errors import UsageError
from ..messages import Form, Request, Response, grouped, is_form, media_type, to_json, upload


def is_drf(http: Any) -> bool:
    return hasattr(http, "parser_context")


def lists(mapping: Any) -> list[tuple[str, list[Any]]]:
    """A parser of the application's own may give a plain dictionary."""
    if hasattr(mapping, "lists"):
        return list(mapping.lists())
    return [(name, [value]) for name, value in mapping.items()]


def form_of(http: Any) -> Form:
    # Django itself parses no form for PUT or PATCH.
    if is_drf(http) or http.method == "POST":
        fields, files = http.POST, http.FILES
    elif http.content_type == "multipart/form-data":
        fields, files = http.parse_file_upload(http.META, io.BytesIO(http.body))
    else:
        fields, files = QueryDict(http.body), {}
    return dict(lists(fields)), {
        name: [upload(file.name, file.content_type, file) for file in uploads]
        for name, uploads in lists(files)}


def parsed_json(http: Any) -> bytes | None:
    """REST framework keeps no bytes of what it has parsed, as SessionAuthentication makes it do."""
    if not (is_drf(http) and media_type(http.content_type).endswith("json")):
        return None
    # Once Django's own parser has found the stream used up, the data is empty whatever was sent.
    if not http.data and hasattr(http._request, "_post"):
        return None
    return to_json(http.data).encode(errors="surrogatepass")


def from_request(http: Any, webhook: bool = False) -> Request:
    request = Request(http.method, http.get_full_path(), http.headers,
                      http.headers.get("idempotency-key"))
    if request.key is None and not webhook:
        return request

    body = form = None
    wants_form = is_form(http.headers) and not webhook
    try:
        body = http.body
    except RawPostDataException:
        with contextlib.suppress(RawPostDataException):
            body = None if webhook else parsed_json(http)
    except RequestDataTooBig:
        if not wants_form:  # A large upload is parsed as a stream.
            raise
    else:
        # A WSGI server hands over what came before a client hung up: "amount=42" of "amount=4200".
        if len(body) < (request.length or 0) and "content-encoding" not in http.headers:
            raise BadRequest("The body is shorter than its Content-Length.")
    if wants_form:
        with contextlib.suppress(RawPostDataException):
            form = form_of(http)
    request.take(body, form)
    return request


def from_response(response: object, outer: dict[str, str] | None = None) -> Response:
    """Render a response, before the commit.  "outer" has headers that the handler did not set."""
    if not isinstance(response, HttpResponseBase):
        raise UsageError(f"an HttpResponse was expected, not a {type(response).__name__}")
    if hasattr(response, "render"):
        response = response.render()
    assert isinstance(response, HttpResponseBase)
    return Response(response.status_code,
                    [(name, line) for name, line in response.items()
                     if (outer or {}).get(name) != line],
                    None if response.streaming else response.content, response)


def to_response(response: Response) -> Any:
    if response.native is not None:
        return response.native
    made = HttpResponse(response.body, status=response.status)
    del made["content-type"]
    for name, lines in grouped(response.headers).items():
        made[name] = ", ".join(lines)
    return made
