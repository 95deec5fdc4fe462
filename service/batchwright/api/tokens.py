"""Routes for named tokens."""

from batchwright.api.call import Call
from batchwright.api.query_strings import ShortListPaging
from batchwright.api.routes import Routes
from batchwright.engine.commands.tokens import CreateToken, RevokeToken, digest_of
from batchwright.folder_reader import new_token
from batchwright.protocol.http import IssuedToken, NewToken
from batchwright_events.statuses import Role
from batchwright_projections.folds.tokens import TOKENS, TokenView
from batchwright_projections.views.types import Listing

routes = Routes()


@routes.add("GET", "/v1/tokens", Role.ADMIN)
async def list_tokens(call: Call, query: ShortListPaging) -> Listing[TokenView]:
    """List the named tokens."""
    return query.page_of(list((await call.service.reader().row(TOKENS)).by_digest.values()))


@routes.add("POST", "/v1/tokens", Role.ADMIN, status=201)
async def create_token(call: Call, body: NewToken) -> IssuedToken:
    """Create a named token. Only this answer ever holds it."""
    token = new_token()
    await call.execute(CreateToken(body.name, body.role, digest_of(token)))
    return IssuedToken(body.name, body.role, token)


@routes.add("DELETE", "/v1/tokens/{name}", Role.ADMIN, status=204)
async def revoke_token(call: Call, name: str) -> None:
    """Revoke a token, and close its streams."""
    await call.execute(RevokeToken(name))
