"""Commands that create and revoke named tokens, and end the sessions of browsers."""

from datetime import datetime
from hashlib import sha256

from msgspec import Struct

from batchwright import bounds
from batchwright.engine.state import State
from batchwright.refusal import Busy, Invalid, NotFound, WrongStatus, suggest
from batchwright.validation import check_name
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Draft
from batchwright_events.statuses import Role
from batchwright_projections.folds.tokens import TOKENS

ADMIN = "admin"


def digest_of(token: str) -> str:
    """Return the hash under which a token is stored. A token is 256 random bits, so a slow hash would add nothing."""
    return sha256(token.encode()).hexdigest()


class CreateToken(Struct):
    name: str
    role: Role
    digest: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        check_name(self.name)
        if self.name.strip().lower() in (ADMIN, SYSTEM):
            raise Invalid(f"The name {self.name!r} is the service's own. Choose another.")
        if self.name in _names(state):
            raise WrongStatus(f"The name {self.name!r} is taken. Revoke that token, or choose another.", "token_exists")
        if len(_names(state)) >= bounds.TOKENS:
            raise Busy(f"There can be {bounds.TOKENS:,} tokens. Revoke one first.", "too_many_tokens")
        return [Draft(None, e.TokenCreated(self.name, self.role, self.digest))]


class RevokeToken(Struct):
    name: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        if self.name == ADMIN:
            raise WrongStatus("To replace the admin token, change the setting or delete the file `token`, and restart.")
        if self.name not in _names(state):
            raise NotFound(f"There is no token named {self.name[:100]!r}. {suggest(self.name, _names(state))}")
        return [Draft(None, e.TokenRevoked(self.name))]


class EndSession(Struct):
    """End a session of the token with this name, which must also be the command's actor."""

    name: str
    digest: str
    expires_at: datetime

    def decide(self, state: State, now: datetime) -> list[Draft]:
        ended = state.rows.get(TOKENS).ended_sessions.get(self.name, {})
        if sum(at > now for at in ended.values()) >= bounds.ENDED_SESSIONS:
            raise Busy(f"This token has signed out {bounds.ENDED_SESSIONS:,} times lately. Revoke it instead.")
        return [Draft(None, e.SessionEnded(self.digest, self.expires_at))]


def _names(state: State) -> list[str]:
    return [token.name for token in state.rows.get(TOKENS).by_digest.values()]
