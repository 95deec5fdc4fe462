"""Who is calling, and whether they may."""

from hmac import compare_digest
from typing import NamedTuple

from starlette.requests import Request

from batchwright.engine.tokens import digest_of
from batchwright.refusal import Forbidden, Unauthorized
from batchwright.service import Service
from batchwright_events.statuses import Role
from batchwright_projections.tokens import TOKENS


class Caller(NamedTuple):
    name: str
    role: Role
    digest: str = ""  # of their token


ANYONE = Caller("anyone", Role.VIEWER)


class Access:
    def __init__(self, service: Service, admin_token: str, admin_name: str) -> None:
        self._service, self.admin = service, Caller(admin_name, Role.ADMIN, digest_of(admin_token))

    async def admit(self, request: Request, needed: Role | None) -> Caller:
        if needed is None:
            return ANYONE
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthorized(
                "Send `Authorization: Bearer <token>`. The admin token is the file `token` in the data folder."
            )
        caller = await self.holder_of(digest_of(token.strip()))
        if caller is None:
            raise Unauthorized("The token is not known, or has been revoked.")
        if not caller.role.covers(needed):
            raise Forbidden(f"This needs the role {needed}, and the token of {caller.name} has the role {caller.role}.")
        return caller

    async def holder_of(self, digest: str) -> Caller | None:
        if compare_digest(digest, self.admin.digest):
            return self.admin
        token = (await self._service.reader().row(TOKENS)).by_digest.get(digest)
        return Caller(token.name, token.role, digest) if token else None
