"""Checking a submission against its job class and the settings."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import structs

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import Job, Stateful, defines
from batchwright.authoring.query import Query, Soql
from batchwright.databases.registry import dialect_named
from batchwright.protocol.messages import Setup, Undone
from batchwright.protocol.params import to_params
from batchwright.protocol.submission import (
    NewJob,
    NewRequest,
    Submission,
    UndoSubmission,
    check_rate_limit,
    checked_options,
)
from batchwright.refusal import Invalid, TooLarge, suggest
from batchwright.salesforce.soql import Select
from batchwright.settings import DEFAULT_DATABASE
from batchwright.sources.pages import BadRecord, pages_of
from batchwright.sources.query_scan import check_query
from batchwright.validation import convert, in_utc
from batchwright.worker.code import Registry
from batchwright_events.options import MAX_BATCH_SIZE, Options
from batchwright_events.statuses import Kind
from batchwright_events.types import Page, Spec, SubmittedQuery


def accept(
    submission: Submission,
    fields: Mapping[str, Any],
    cls: type[Job],
    registry: Registry,
    setup: Setup,
    *,
    has_file: bool,
) -> NewJob:
    """Check a submission against its class and the settings, and return the new job. No `validate` hook is run."""
    name, stateful = submission.job, issubclass(cls, Stateful)
    given = {option: getattr(submission, option) for option in Options.__struct_fields__ if option in fields}
    defaults = convert(msgspec.to_builtins(cls.options), Options, f"{name}.options")
    options = with_default_options(structs.replace(defaults, **given), setup)
    if "max_lag_s" in given:  # Here null means no limit.
        options = structs.replace(options, max_lag_s=given["max_lag_s"])
    options = checked_options(options, name, cls.KIND, stateful, setup.timezone)
    if options.max_lag_s and not any(dialect_named(each.dialect).has_replicas for each in setup.databases.values()):
        raise Invalid("max_lag_s needs a PostgreSQL database, since only there can replicas' lag be read.")
    params = _params(cls, submission.params)
    databases = {database: address.url for database, address in setup.databases.items()}
    check_rate_limit(options, setup.rate_limits)
    spec = Spec(name, cls.KIND, params, options, registry.code_of(cls), stateful, databases=databases)
    if setup.salesforce:
        spec.set_org_url(setup.salesforce.url)
    requests = submission.requests
    has_requests = requests is not None or has_file
    if cls.KIND is Kind.QUEUEABLE:
        if has_requests or submission.query or not submission.start:
            raise Invalid(f"{name} is a Queueable: it runs once, and takes no records.")
        requests, has_requests = [NewRequest(None)], True
    if submission.query and has_requests:
        raise Invalid("A job takes its records from one place. Send `requests` or `query`, not both.")
    if submission.query:
        _check_query(submission.query, setup)
        spec.origin, spec.query = "query", submission.query
    elif has_requests or not defines(cls, "start"):
        if not has_requests and submission.start:
            raise Invalid(
                f"{name} has no `start`, so it needs records: a file, a query, or `requests` in its submission."
            )
        spec.origin = "requests"
    return NewJob(spec, _request_pages(requests or [], cls, setup), submission.start)


def with_default_options(options: Options, setup: Setup) -> Options:
    """Fill in the options that are not set with the defaults from the settings."""
    unset = {name: value for name, value in setup.option_defaults.items() if getattr(options, name) is None}
    return structs.replace(options, **unset)


def fields_of_undo(fields: Any, undone: Undone) -> dict[str, Any]:
    """Turn the fields of an undo's submission into those of an ordinary submission."""
    options = convert(fields, UndoSubmission, "The undo")
    if options.undoable is False:
        raise Invalid("An undo is always undoable itself.")
    # Each chunk of a dry run is rolled back, so only within one chunk can a row wait for another.
    defaults = {"lock": undone.lock} | ({"batch_size": MAX_BATCH_SIZE} if options.dry_run else {})
    given = {name: value for name, value in fields.items() if name != "overwrite"}
    return defaults | given | {"job": "Undo", "params": {"overwrite": options.overwrite}, "undoable": True}


def _request_pages(requests: list[NewRequest], cls: type[Job], setup: Setup) -> list[Page]:
    """Pack the requests of a submission into pages for the ledger."""
    if len(requests) > setup.max_records:
        raise TooLarge(f"A job can take at most {setup.max_records:,} records.")
    due = {index: in_utc(r.scheduled_at, setup.timezone) for index, r in enumerate(requests) if r.scheduled_at}
    try:
        return list(pages_of((request.input for request in requests), typed=hasattr(cls, "Input"), due=due))
    except BadRecord as error:
        raise Invalid(str(error)) from None


def query_of(submitted: SubmittedQuery) -> Query | Soql:
    if submitted.soql:
        return Soql(submitted.soql, params=submitted.params)
    sql, key, database = submitted.sql or "", submitted.key, submitted.database
    return Query(sql, key=key, params=submitted.params, snapshot=submitted.snapshot, database=database)


def _params(cls: type[Job], given: dict[str, Any]) -> dict[str, Any]:
    """Check the given parameters, and return them with the class's defaults filled in.

    The ledger then shows the defaults, and a later edit of the class cannot change them.
    """
    for name in given.keys() & Options.__struct_fields__:
        raise Invalid(f"{name} is an option, not a parameter of {cls.__name__}. Put it beside `params`.")
    if len(msgspec.json.encode(given)) > bounds.PARAMS_BYTES:
        raise TooLarge(f"Parameters can take at most {bounds.megabytes(bounds.PARAMS_BYTES)}. Send data as requests.")
    params = given | to_params(convert(given, cls, f"The parameters of {cls.__name__}")).params
    for name, value in params.items():
        try:
            msgspec.msgpack.encode(value)
        except OverflowError:
            raise Invalid(f"The parameter {name} has an integer beyond 64 bits. Make it a Decimal or text.") from None
    return params


def _check_query(submitted: SubmittedQuery, setup: Setup) -> None:
    if bool(submitted.sql) == bool(submitted.soql):
        raise Invalid("A query has either `sql` or `soql`.")
    if submitted.soql and (submitted.key or submitted.snapshot or submitted.database):
        raise Invalid("A `soql` query takes only `params`. Its key is always Id.")
    if submitted.soql and not setup.salesforce:
        raise Invalid("The service has no org. Add a [salesforce] table to its settings.")
    database = submitted.database or DEFAULT_DATABASE
    if submitted.sql and database not in setup.databases:
        raise Invalid(f"The service has no database named {database[:100]!r}. {suggest(database, setup.databases)}")
    try:
        query = query_of(submitted)
        if isinstance(query, Soql):
            Select(query)
        else:
            check_query(query, dialect_named(setup.databases[database].dialect))
    except UsageError as error:
        raise Invalid(str(error)) from None
