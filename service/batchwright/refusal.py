"""The errors with which the service refuses a call: a stable code, an HTTP status, and the cause and its remedy."""

import difflib
from collections.abc import Iterable


class Refusal(Exception):
    code = "refused"
    status = 400

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code


class Unauthorized(Refusal):
    code, status = "unauthorized", 401


class Forbidden(Refusal):
    code, status = "forbidden", 403


class NotFound(Refusal):
    code, status = "not_found", 404


class WrongStatus(Refusal):
    code, status = "wrong_status", 409


class Gone(Refusal):
    code, status = "pruned", 410


class TooLarge(Refusal):
    code, status = "too_large", 413


class UnsupportedType(Refusal):
    code, status = "unsupported_type", 415


class Invalid(Refusal):
    code, status = "invalid", 422


class Busy(Refusal):
    code, status = "busy", 429


class Unavailable(Refusal):
    code, status = "unavailable", 503


def refusal_of(status: int, code: str, detail: str) -> Refusal:
    """Rebuild a refusal that was sent over a socket, as the subclass that has its HTTP status."""
    kind = next((kind for kind in Refusal.__subclasses__() if kind.status == status), Refusal)
    return kind(detail, code)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name or, if none is near, lists the known names."""
    names = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower()[:100], names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    return f"Known: {', '.join(sorted(names.values())[:40])}." if names else "There are none."
