"""Run a Python class over millions of records in durable chunks."""

from importlib import import_module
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
    from batchwright.client.client import AsyncClient as AsyncClient
    from batchwright.client.client import Client
    from batchwright.running import run as run
    from batchwright_projections.views.types import JobView as JobView
    from batchwright_projections.views.types import RequestView as RequestView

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

# These are imported on first use, so that a file of job classes does not pay for the HTTP library or the service.
_HOMES = {
    "AsyncClient": "batchwright.client.client",
    "Client": "batchwright.client.client",
    "JobView": "batchwright_projections.views.types",
    "RequestView": "batchwright_projections.views.types",
    "run": "batchwright.running",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'batchwright' has no attribute {name!r}")
