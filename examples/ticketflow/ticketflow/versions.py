"""Counting calls to each version of the API, and announcing its end."""

import json
from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.views import APIView

from .sql import query


class NoSuchVersion(Exception):
    """The version is gone or never existed.  The argument is the response."""


class VersionedView(APIView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        # No transaction is open yet, so a request that fails is counted too.
        use = query("SELECT * FROM idem_api_use(%s, %s)", kwargs["version"], str(request.user))
        headers = json.loads(use.headers)
        if use.status is not None:
            raise NoSuchVersion(HttpResponse(use.body, status=use.status, headers=headers))
        self.headers.update(headers)
        super().initial(request, *args, **kwargs)

    def handle_exception(self, error: Exception) -> HttpResponse:
        if isinstance(error, NoSuchVersion):
            return error.args[0]
        return super().handle_exception(error)
