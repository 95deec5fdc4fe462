"""Authentication and authorization: who is calling, and whether their role allows the call."""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from starlette.requests import Request

from batchwright.app.service import Service
from batchwright.engine.commands.tokens import digest_of
from batchwright.refusal import Forbidden, Unauthorized
from batchwright_events.statuses import Role
from batchwright_projections.folds.tokens import TOKENS


class BrowserSession(NamedTuple):
    digest: str
    expires_at: datetime


class Caller(NamedTuple):
    name: str
    role: Role
    digest: str = ""  # The digest of the caller's token.
    session: BrowserSession | None = None


ANYONE = Caller("anyone", Role.VIEWER)
SESSION_S = 12 * 3600


class Access:
    """Identifies callers by a bearer token or by a session cookie.

    The cookie is signed and refers to a token, so a session survives a restart and ends when its token is revoked.
    The ledger lists the sessions that have been signed out.
    """

    def __init__(self, service: Service, admin_token: str, admin_name: str) -> None:
        self._service, self._admin_token = service, admin_token
        self.admin = Caller(admin_name, Role.ADMIN, digest_of(admin_token))
        self._code_expiry: dict[str, float] = {}  # When each one-time sign-in code expires, by its digest.

    async def admit(self, request: Request, needed: Role | None) -> Caller:
        """Return the caller, or raise a refusal if they lack the role `needed`. With None, anyone is admitted."""
        if needed is None:
            return ANYONE
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.strip():
            caller = await self._authenticate(token.strip())
        elif (signed_in := await self.signed_in(request)) and not scheme:
            refuse_other_sites(request)
            caller = signed_in
        else:
            raise Unauthorized(
                "Send `Authorization: Bearer <token>`. The admin token is the file `token` in the data folder."
            )
        check_role(caller, needed)
        return caller

    def sign_in_link(self, url: str) -> str:
        """Return a link that signs a browser in as the admin, once.

        The code is in the URL's fragment, which reaches no log or proxy.
        """
        code = secrets.token_urlsafe(18)
        self._code_expiry[digest_of(code)] = self._now() + SESSION_S
        return f"{url}/#/sign-in/{code}"

    async def sign_in(self, request: Request, token: str) -> str:
        """Check a token or a one-time code, and return the value of the session cookie."""
        refuse_other_sites(request)
        is_code = self._code_expiry.pop(digest_of(token), 0) > self._now()
        caller = self.admin if is_code else await self._authenticate(token.strip())
        claim = f"{'' if caller is self.admin else caller.digest}.{int(self._now()) + SESSION_S}.{secrets.token_hex(8)}"
        return f"{claim}.{self._signature(claim)}"

    async def signed_in(self, request: Request) -> Caller | None:
        """Return the caller whose valid session cookie is in the request, or None."""
        claim, _, signature = request.cookies.get(cookie_name(request), "").rpartition(".")
        if not claim or not hmac.compare_digest(signature.encode(), self._signature(claim).encode()):
            return None
        digest, expires, *_ = claim.split(".")
        session = BrowserSession(digest_of(claim), datetime.fromtimestamp(int(expires), UTC))
        holder = await self.holder_of(digest or self.admin.digest)
        return holder._replace(session=session) if holder and await self._is_open(session) else None

    async def is_still_admitted(self, caller: Caller) -> bool:
        has_token = await self.holder_of(caller.digest) is not None
        return has_token and (caller.session is None or await self._is_open(caller.session))

    async def _is_open(self, session: BrowserSession) -> bool:
        ended = (await self._service.reader().row(TOKENS)).ended_sessions.values()
        return session.expires_at.timestamp() > self._now() and not any(session.digest in each for each in ended)

    async def holder_of(self, digest: str) -> Caller | None:
        """Return the caller whose token has this digest, or None if the token is unknown or revoked."""
        if hmac.compare_digest(digest, self.admin.digest):
            return self.admin
        token = (await self._service.reader().row(TOKENS)).by_digest.get(digest)
        return Caller(token.name, token.role, digest) if token else None

    async def _authenticate(self, token: str) -> Caller:
        if caller := await self.holder_of(digest_of(token)):
            return caller
        raise Unauthorized("The token is not known, or has been revoked. A sign-in link works only once.")

    def _now(self) -> float:
        return self._service.clock.now().timestamp()

    def _signature(self, claim: str) -> str:
        return hmac.new(self._key, claim.encode(), "sha256").hexdigest()

    @cached_property
    def _key(self) -> bytes:
        # The key is stretched, so that a viewer's cookie is no quick way to guess a weak admin token.
        return hashlib.pbkdf2_hmac("sha256", self._admin_token.encode(), b"batchwright session", 100_000)


def check_role(caller: Caller, needed: Role) -> None:
    if not caller.role.covers(needed):
        raise Forbidden(f"This needs the role {needed}, and the token of {caller.name} has the role {caller.role}.")


def cookie_name(request: Request) -> str:
    """Return the name of the session cookie.

    The name includes the port. Browsers share cookies between ports, so two services on one host would otherwise sign
    each other out.
    """
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"batchwright-{port}" if port.isascii() and port.isdigit() else "batchwright"


def refuse_other_sites(request: Request) -> None:
    """Raise Forbidden for a change that does not carry the dashboard's X-Requested-With header.

    SameSite alone would let in pages on other ports of this host, but no other origin can set that header.
    """
    if request.method not in ("GET", "HEAD") and request.headers.get("x-requested-with") != "batchwright":
        raise Forbidden("A change that is made with a cookie must come from the dashboard.", "cross_site")
