"""Records that come from a database or a Salesforce org."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from batchwright.authoring.errors import UsageError


@dataclass(frozen=True)
class Query:
    """The rows of a SELECT.

    With `key`, Preparing stores only the keys, and each chunk reads its rows afresh in its own transaction.
    With `snapshot=True`, it stores the rows as they are at the start.
    """

    sql: str
    _: KW_ONLY
    key: str | Sequence[str] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    snapshot: bool = False
    database: str | None = None

    def __post_init__(self) -> None:
        if not self.key and not self.snapshot:
            raise UsageError(
                'A Query needs key="<column>", to read each chunk\'s rows afresh, '
                "or snapshot=True, to store the rows as they are at the start."
            )


@dataclass(frozen=True)
class Soql:
    """Records of the Salesforce org in the settings. Preparing stores their ids, and each chunk reads them afresh."""

    text: str
    _: KW_ONLY
    params: Mapping[str, Any] = field(default_factory=dict)


def key_columns(key: str | Sequence[str] | None) -> list[str]:
    return [key] if isinstance(key, str) else list(key or [])
