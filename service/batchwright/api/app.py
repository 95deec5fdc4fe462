"""The ASGI application. Every route passes the same checks, and every error becomes a problem document."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import cache
from http import HTTPStatus
from itertools import groupby
from typing import Any

import msgspec
import structlog
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from batchwright.api import changes, jobs, ledger, overview, pages, requests, results, schedules, tokens
from batchwright.api.access import Access
from batchwright.api.call import Call
from batchwright.api.forwarding import forward
from batchwright.api.openapi import document
from batchwright.api.query_strings import QueryString
from batchwright.api.routes import Route, Routes
from batchwright.app.service import Service
from batchwright.protocol.http import Problem
from batchwright.refusal import Gone, NotFound, Refusal, Unavailable
from batchwright.validation import convert, parse_json
from batchwright_events.event import LedgerError
from batchwright_events.values import printable
from batchwright_projections.job_ids import full_id
from batchwright_projections.lookup import Missing, Pruned

log = structlog.get_logger()

# These routes are described in the OpenAPI document. ROUTES adds the ones for browsers.
API = [
    route
    for module in (jobs, requests, results, changes, ledger, schedules, tokens, overview)
    for route in module.routes
]
_openapi_routes = Routes()


@_openapi_routes.add("GET", "/openapi.json", None)
async def get_openapi_document(call: Call) -> Any:
    return _openapi_document()


_openapi_document = cache(lambda: document(API))

ROUTES = [*API, *pages.routes, *_openapi_routes]

_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def create_app(service: Service, access: Access) -> Starlette:
    table = []
    for path, routes_of_path in groupby(sorted(ROUTES, key=lambda route: route.path), lambda route: route.path):
        by_method = {route.method: route for route in routes_of_path}
        table.append(routing.Route(path, _Endpoint(by_method, service, access), methods=list(by_method)))
    app = Starlette(routes=table, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    return app


class _Endpoint:
    """The ASGI endpoint of one path, which picks the route by the request's method."""

    def __init__(self, routes: dict[str, Route], service: Service, access: Access) -> None:
        self._routes, self._service, self._access = routes, service, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as resources:
            response = await self._respond(Request(scope, receive), resources)
            await response(scope, receive, send)

    async def _respond(self, request: Request, resources: AsyncExitStack) -> Response:
        route = self._routes["GET" if request.method == "HEAD" else request.method]
        try:
            call = Call(self._service, request, self._access, await self._access.admit(request, route.role), resources)
            answer = await forward(self._service, request) if route.role and route.method != "GET" else None
            answer = answer or await route.handler(call, **await _handler_arguments(route, call))
        except Exception as error:
            refusal = _refusal_for(error)
            return _problem(refusal.status, refusal.code, refusal.detail, _HEADERS_BY_STATUS.get(refusal.status, {}))
        if not isinstance(answer, Response):
            content = None if answer is None else msgspec.json.encode(answer)
            answer = Response(content, route.status, media_type="application/json" if content else None)
        answer.headers.update(_HEADERS)
        return answer


async def _handler_arguments(route: Route, call: Call) -> dict[str, Any]:
    """Parse the path, the query string and the body into the types that the route's handler declares."""
    request, types = call.request, route.parameters
    arguments = {
        name: convert(text, types[name], f"The path's {name}", strict=False)
        for name, text in request.path_params.items()
    }
    if "id" in arguments:
        arguments["id"] = full_id(arguments["id"])
    query = convert(dict(request.query_params), types.get("query", QueryString), "The query string", strict=False)
    if "query" in types:
        arguments["query"] = query
    if "body" in types:
        arguments["body"] = convert(parse_json(await call.body() or b"{}"), types["body"], "The body")
    return arguments


def _refusal_for(error: Exception) -> Refusal:
    """Return the refusal that answers an exception. An unexpected exception is logged and answered with 500."""
    match error:
        case Refusal():
            return error
        case Pruned():
            return Gone(str(error))
        case Missing():
            return NotFound(str(error))
        case ClientDisconnect():
            return Refusal("The request ended before its body did. Nothing was changed.")
        case LedgerError():
            return Unavailable(str(error), "ledger_unreadable")
        case OSError():
            return Unavailable(f"The service met a system error: {error.strerror}. Nothing was changed.")
    log.error("request failed", exc_info=error)
    fault = Refusal("Batchwright itself failed. Its log has the details.", "internal_error")
    fault.status = 500
    return fault


def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = HTTPStatus(error.status_code).name.lower()
    detail = f"There is no route {request.method} {request.scope['path'][:200]}. The routes are listed at /docs."
    return _problem(error.status_code, code, detail, error.headers or {})


def _problem(status: int, code: str, detail: str, headers: Mapping[str, str]) -> Response:
    body = msgspec.json.encode(Problem(HTTPStatus(status).phrase, status, code, printable(detail)))
    return Response(body, status, {**_HEADERS, **headers}, "application/problem+json")
