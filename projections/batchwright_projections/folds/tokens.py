"""The named tokens that have been created and not revoked, and the browser sessions that have been ended."""

from datetime import datetime

from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.statuses import Role
from batchwright_projections.rows import Rows, Table


class TokenView(Struct):
    name: str
    role: Role
    created_by: str
    created_at: datetime


class Tokens(Struct):
    by_digest: dict[str, TokenView] = {}
    # Each session is kept, under its token's name and by its digest, until it would have expired.
    ended_sessions: dict[str, dict[str, datetime]] = {}


TOKENS = Table("tokens", Tokens, blank=Tokens)


def fold_tokens(rows: Rows, event: Event) -> None:
    match event.body:
        case e.TokenCreated(name=name, role=role, digest=digest):
            rows.edit(TOKENS).by_digest[digest] = TokenView(name, role, event.actor, event.at)
        case e.TokenRevoked(name=name):
            tokens = rows.edit(TOKENS)
            tokens.by_digest = {digest: token for digest, token in tokens.by_digest.items() if token.name != name}
        case e.SessionEnded(digest=digest, expires_at=expires_at):
            tokens = rows.edit(TOKENS)
            earlier = tokens.ended_sessions.get(event.actor, {})
            unexpired = {each: at for each, at in earlier.items() if at > event.at}
            tokens.ended_sessions[event.actor] = unexpired | {digest: expires_at}
