"""Routes for a browser: the dashboard's files, signing in and out, and the API's reference."""

from functools import cache
from importlib.resources import files
from pathlib import PurePath

from starlette.responses import Response

from batchwright.api.access import SESSION_S, cookie_name, refuse_other_sites
from batchwright.api.call import Call
from batchwright.api.forwarding import forward
from batchwright.api.routes import Routes
from batchwright.engine.commands.tokens import EndSession
from batchwright.protocol.http import Session, SignIn
from batchwright.refusal import NotFound

routes = Routes()

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@routes.add("GET", "/", None)
async def get_dashboard(call: Call) -> Response:
    """Serve the dashboard's page. It needs no token, since it holds no data and asks the user to sign in."""
    return await get_asset(call, "index.html")


@routes.add("GET", "/docs", None)
async def get_reference(call: Call) -> Response:
    return await get_asset(call, "reference.html")


@routes.add("GET", "/assets/{name}", None)
async def get_asset(call: Call, name: str) -> Response:
    if name not in _assets():
        raise NotFound("There is no such file.")
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "Referrer-Policy": "no-referrer"}
    return Response(_assets()[name], headers=headers, media_type=_MEDIA_TYPES[PurePath(name).suffix])


@routes.add("GET", "/session", None)
async def get_session(call: Call) -> Session:
    caller = await call.access.signed_in(call.request)
    return Session(caller.name, caller.role) if caller else Session(None, None)


@routes.add("POST", "/session", None)
async def sign_in(call: Call, body: SignIn) -> Response:
    request, response = call.request, Response(status_code=204)
    cookie, is_secure = await call.access.sign_in(request, body.token), request.url.scheme == "https"
    response.set_cookie(cookie_name(request), cookie, SESSION_S, secure=is_secure, httponly=True, samesite="strict")
    return response


@routes.add("DELETE", "/session", None)
async def sign_out(call: Call) -> Response:
    """End the session in the ledger, so that no instance takes its cookie again."""
    caller, response = await call.access.signed_in(call.request), Response(status_code=204)
    if caller and caller.session:
        refuse_other_sites(call.request)
        if (answer := await forward(call.service, call.request)) is None:
            await call.service.execute(EndSession(caller.name, *caller.session), caller.name)
        elif answer.status_code != response.status_code:
            return answer
    response.delete_cookie(cookie_name(call.request), httponly=True, samesite="strict")
    return response


@cache
def _assets() -> dict[str, bytes]:
    found = files("batchwright").joinpath("dashboard").iterdir()
    return {file.name: file.read_bytes() for file in found if PurePath(file.name).suffix in _MEDIA_TYPES}
