"""Records that come from a database or a Salesforce org."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from batchwright.authoring.errors import UsageError


@dataclass(frozen=True)
class Query:
    """The rows of a SELECT, as a job's records. Return one from `start`.

    With `key`, only the keys are stored when the job starts, and each chunk reads its rows afresh in its own
    transaction. With `snapshot=True`, the rows are stored as they are at the start.

    `params` has the values of the `:name` binds, and `database` names a database other than the default one.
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
    """The results of a SOQL query on the Salesforce org in the settings, as a job's records. Return one from `start`.

    Only the ids are stored when the job starts, and each chunk reads its records afresh.
    """

    text: str
    _: KW_ONLY
    params: Mapping[str, Any] = field(default_factory=dict)


def key_columns(key: str | Sequence[str] | None) -> list[str]:
    """Return a key, which may be one column's name or several, as a list of names."""
    return [key] if isinstance(key, str) else list(key or [])
