"""The dashboard's routes, and who may use them."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from overhand_core.errors import UsageError

from .auth import COOKIE_SECONDS, Authenticator
from .views import Views

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def make_app(views: Views, auth: Authenticator) -> Starlette:
    """The handlers are plain functions, which Starlette runs in its pool of threads."""

    async def guard(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = _refusal_or_sign_in(request, auth) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def page(request: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    def log(request: Request) -> Response:
        return PlainTextResponse(views.journal.log_of(**request.path_params))

    def metrics(request: Request) -> Response:
        return Response(generate_latest(views.metrics()), media_type=CONTENT_TYPE_LATEST)

    routes = [
        Route("/", page),
        Route("/jobs/{job_id}", page),
        Route("/api/cluster", _as_json(views.cluster)),
        Route("/api/jobs/{job_id}", _as_json(views.job)),
        Route("/api/jobs/{job_id}/logs/{attempt}", log),
        Route("/api/jobs/{job_id}/cancel", _as_json(views.cancel), methods=["POST"]),
        Route("/metrics", metrics),
        Mount("/static", StaticFiles(directory=_STATIC)),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={UsageError: lambda _, error: PlainTextResponse(str(error), 404)},
    )


def _refusal_or_sign_in(request: Request, auth: Authenticator) -> Response | None:
    if auth.is_bearer(request.headers.get("authorization", "")):
        return None
    if auth.is_valid("ticket", request.query_params.get("ticket", "")):
        response = RedirectResponse("/", 303)
        cookie = auth.issue("cookie", COOKIE_SECONDS)
        response.set_cookie(
            auth.cookie_name, cookie, COOKIE_SECONDS, httponly=True, samesite="strict"
        )
        return response
    if not auth.is_valid("cookie", request.cookies.get(auth.cookie_name, "")):
        advice = "Run `overhand dashboard` for an address that signs you in.\n"
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
    # To a cookie, another port of this host is the same site. Its pages cannot add a header.
    has_our_origin = request.headers.get("origin", "").endswith(f"//{request.headers.get('host')}")
    is_ours = "x-overhand" in request.headers and has_our_origin
    if request.method not in ("GET", "HEAD") and not is_ours:
        return PlainTextResponse("Only the dashboard's own pages may do that.\n", 403)
    return None


def _as_json(view: Callable[..., object]) -> Callable[[Request], Response]:
    """A handler that calls the view with the path's parameters."""

    def handle(request: Request) -> Response:
        content = view(**request.path_params)
        return Response(msgspec.json.encode(content), media_type="application/json")

    return handle
