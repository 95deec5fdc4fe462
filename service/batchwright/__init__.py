"""Run a Python class over millions of records in durable chunks."""

from typing import TYPE_CHECKING, Any

from batchwright.authoring.context import Context, Database, JobError, Request
from batchwright.authoring.errors import (
    Conflict,
    DefinitionError,
    LimitExceeded,
    Retry,
    SalesforceError,
    Skip,
    UsageError,
)
from batchwright.authoring.jobs import AllowsCallouts, Batchable, Hooks, Queueable, RequestJob, Stateful
from batchwright.authoring.query import Query, Soql
from batchwright.refusal import Refusal
from batchwright_events.options import Fixed, Options, Until, Window

if TYPE_CHECKING:
    from batchwright.client.client import Client

__version__ = "0.1.0"
__all__ = [
    "AllowsCallouts",
    "Batchable",
    "Client",
    "Conflict",
    "Context",
    "Database",
    "DefinitionError",
    "Fixed",
    "Hooks",
    "JobError",
    "LimitExceeded",
    "Options",
    "Query",
    "Queueable",
    "Refusal",
    "Request",
    "RequestJob",
    "Retry",
    "SalesforceError",
    "Skip",
    "Soql",
    "Stateful",
    "Until",
    "UsageError",
    "Window",
]


def __getattr__(name: str) -> Any:
    # Client is imported on first use, so that a file of job classes does not pay for importing the HTTP library.
    if name == "Client":
        from batchwright.client.client import Client

        return Client
    raise AttributeError(f"module 'batchwright' has no attribute {name!r}")
