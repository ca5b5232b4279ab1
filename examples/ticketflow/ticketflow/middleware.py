from typing import Callable

from django.http import HttpRequest, HttpResponse, JsonResponse

Handler = Callable[[HttpRequest], HttpResponse]


def refuse_nul(handle: Handler) -> Handler:
    """HTTP forbids NUL in a header and SQL text cannot hold it, but some servers let it in."""
    def middleware(request: HttpRequest) -> HttpResponse:
        if any("\0" in value for value in request.headers.values()):
            return JsonResponse({"detail": "A header contains NUL."}, status=400)
        return handle(request)
    return middleware
