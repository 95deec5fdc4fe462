"""Who is calling, and whether they may."""

from hmac import compare_digest
from typing import NamedTuple

from starlette.requests import Request

from batchwright.refusal import Forbidden, Unauthorized
from batchwright.service import Service
from batchwright_events.statuses import Role


class Caller(NamedTuple):
    name: str
    role: Role


ANYONE = Caller("anyone", Role.VIEWER)


class Access:
    def __init__(self, service: Service, admin_token: str, admin_name: str) -> None:
        self._service, self._admin_token, self._admin = service, admin_token, Caller(admin_name, Role.ADMIN)

    async def admit(self, request: Request, needed: Role | None) -> Caller:
        if needed is None:
            return ANYONE
        caller = await self._identify(request)
        if not caller.role.covers(needed):
            raise Forbidden(f"This needs the role {needed}, and the token of {caller.name} has the role {caller.role}.")
        return caller

    async def _identify(self, request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthorized(
                "Send `Authorization: Bearer <token>`. The admin token is the file `token` in the data folder."
            )
        if compare_digest(token.strip().encode(), self._admin_token.encode()):
            return self._admin
        raise Unauthorized("The token is not known, or has been revoked.")
