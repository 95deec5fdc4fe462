"""Describing job classes, and checking a submission against its class."""

import inspect
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import structs

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import AllowsCallouts, Job, Stateful, defines
from batchwright.authoring.query import Query, Soql
from batchwright.databases.registry import dialect_named
from batchwright.protocol.messages import Described, Setup, Undone
from batchwright.protocol.params import to_params
from batchwright.protocol.submission import (
    JobClass,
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


def describe(registry: Registry, setup: Setup) -> Described:
    classes, problems = [], list(registry.problems)
    for name, cls in sorted(registry.classes.items()):
        try:
            classes.append(_describe(cls, registry.fingerprint, setup))
        except (TypeError, NameError, ValueError) as error:
            problems.append(
                f"The fields of {name} cannot be parameters: {error}. For a client or a cache, use cached_property."
            )
    return Described(classes, problems)


def _describe(cls: type[Job], fingerprint: str, setup: Setup) -> JobClass:
    input_type = getattr(cls, "Input", None)
    return JobClass(
        name=cls.__name__,
        kind=cls.KIND,
        description=inspect.cleandoc(vars(cls).get("__doc__") or ""),
        stateful=issubclass(cls, Stateful),
        allows_callouts=issubclass(cls, AllowsCallouts),
        has_start=defines(cls, "start"),
        params=_with_local_times(_schema(cls), cls),
        input=input_type and _schema(input_type),
        options=_with_settings(cls.options, setup),
        fingerprint=fingerprint,
    )


def _schema(kind: Any) -> dict[str, Any]:
    """Return a type's JSON Schema with its properties at the top, where forms and the command line look for them."""
    schema = msgspec.json.schema(kind)
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema))
    return plain


def _with_local_times(schema: dict[str, Any], cls: type[Job]) -> dict[str, Any]:
    """Mark the parameters that take a time without an offset, which JSON Schema would show as mere text."""
    info = msgspec.inspect.type_info(cls)
    for field in info.fields if isinstance(info, msgspec.inspect.StructType) else ():
        types = getattr(field.type, "types", [field.type])
        if any(isinstance(each, msgspec.inspect.DateTimeType) and not each.tz for each in types):
            schema["properties"][field.encode_name]["format"] = "date-time-local"
    return schema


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
    options = _with_settings(structs.replace(defaults, **given), setup)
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
    return NewJob(spec, request_pages(requests or [], cls, setup), submission.start)


def _with_settings(options: Options, setup: Setup) -> Options:
    unset = {name: value for name, value in setup.option_defaults.items() if getattr(options, name) is None}
    return structs.replace(options, **unset)


def fields_of_undo(fields: Any, undone: Undone) -> dict[str, Any]:
    """Return the fields of an undo's submission as those of any other."""
    options = convert(fields, UndoSubmission, "The undo")
    if options.undoable is False:
        raise Invalid("An undo is always undoable itself.")
    # Each chunk of a dry run is rolled back, so only within one chunk can a row wait for another.
    defaults = {"lock": undone.lock} | ({"batch_size": MAX_BATCH_SIZE} if options.dry_run else {})
    given = {name: value for name, value in fields.items() if name != "overwrite"}
    return defaults | given | {"job": "Undo", "params": {"overwrite": options.overwrite}, "undoable": True}


def request_pages(requests: list[NewRequest], cls: type[Job], setup: Setup) -> list[Page]:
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
