"""The classes that jobs derive from. Any of their methods may be `def` or `async def`."""

import inspect
from collections.abc import MutableMapping, MutableSequence, MutableSet
from typing import Any, ClassVar, dataclass_transform

import msgspec
from msgspec import Struct, StructMeta

from batchwright.authoring.context import Context, JobError, Request
from batchwright.authoring.errors import DefinitionError
from batchwright_events.options import Options
from batchwright_events.statuses import Kind

RetryOn = tuple[type[Exception] | int, ...]


class Hooks:
    """Optional methods around a job's work. Define them on a job, or on a subclass named in the settings."""

    __slots__ = ()

    def before_validate(self, ctx: Context) -> Any:
        """Run on submission, before `validate`. This hook may only read, and raising refuses the submission."""

    def validate(self, ctx: Context) -> Any:
        """Check the job's parameters on submission, and raise to refuse it. This hook may only read."""

    def after_validate(self, ctx: Context) -> Any:
        """Run on submission, after `validate`. This hook may only read, and raising refuses the submission."""

    def before_prepare(self, ctx: Context) -> Any:
        """Run before `start`. This hook may only read, and raising fails the job."""

    def after_prepare(self, ctx: Context) -> Any:
        """Run once the job's records have been gathered. This hook may only read, and raising fails the job."""

    def before_job(self, ctx: Context) -> Any:
        """Run before the first chunk of each run. Raising fails the job."""

    def after_job(self, ctx: Context) -> Any:
        """Run after `finish`, once in each run. Raising fails the job."""

    def before_thread(self, ctx: Context) -> Any:
        """Run before the first chunk of each of the job's threads. Raising fails the job."""

    def after_thread(self, ctx: Context) -> Any:
        """Run after the last chunk of each of the job's threads. Raising fails the job."""

    def before_chunk(self, ctx: Context) -> Any:
        """Run before each chunk, in the chunk's transaction. Raising fails the chunk.

        Where each request commits alone, as with callouts, this hook has a transaction of its own.
        """

    def after_chunk(self, ctx: Context) -> Any:
        """Run after each chunk, in the chunk's transaction. Raising fails the chunk.

        Where each request commits alone, as with callouts, this hook has a transaction of its own, and raising fails
        the job.
        """

    def throttle(self, ctx: Context) -> Any:
        """Return a reason to wait as text, or None to go on. It is asked about once a second, and may only read."""

    def on_error(self, ctx: Context, error: JobError) -> Any:
        """Run once for each cause of failure, in a new transaction, after the failed one has rolled back."""

    def on_end(self, ctx: Context) -> Any:
        """Run after every run of the job, however the run ended. Raising only puts a warning on the job."""


HOOKS = [name for name in vars(Hooks) if not name.startswith("_")]
# These are everyday words too, so a job may have a parameter or a constant of such a name.
_FREE_NAMES = {"throttle", "budget"}
_METHODS = {*HOOKS, "start", "execute", "process", "finish"} - _FREE_NAMES
_OPTIONS = set(Options.__struct_fields__) - _FREE_NAMES


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class _JobMeta(StructMeta):
    """The metaclass that makes each job class a keyword-only struct, and checks it as soon as it is defined."""

    def __new__(mcls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **config: Any) -> Any:
        # With `dict`, instances have a `__dict__`, which functools.cached_property needs.
        config = {"kw_only": True, "dict": True, "forbid_unknown_fields": True} | config
        cls = super().__new__(mcls, name, bases, namespace, **config)
        _check_definition(cls, namespace)
        return cls


def _check_definition(cls: Any, namespace: dict[str, Any]) -> None:
    """Raise DefinitionError if a field, method or attribute of the class would not do what its author expects."""
    if "retry_on" not in cls.__struct_fields__:
        _check_retry_on(cls)
    annotated = inspect.get_annotations(cls)
    for field in cls.__struct_fields__:
        where = f"{cls.__name__}.{field}"
        if field in _OPTIONS:
            raise DefinitionError(
                f"{where} is named like an option, but as a field it would not set it. "
                f"Write `options = Options({field}=...)`, or rename the field."
            )
        if field in _METHODS or field in ("options", "retry_on", "Input"):
            raise DefinitionError(
                f"{where} cannot be a field, since Batchwright uses that name. Drop the annotation or rename it."
            )
    for name, value in namespace.items():
        where = f"{cls.__name__}.{name}"
        if name.startswith("__") or name in annotated:
            continue
        if name in _METHODS - {"start"} and (inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value)):
            raise DefinitionError(f"{where} has a `yield`, so calling it would run none of it. Only start may yield.")
        if name in cls.__struct_fields__:
            raise DefinitionError(f"{where} overrides a field, so it needs its annotation: `{name}: <type> = ...`.")
        if name in _OPTIONS and not hasattr(value, "__get__"):
            raise DefinitionError(f"{where} would not set the option. Write `options = Options({name}={value!r})`.")
        if isinstance(value, MutableSequence | MutableMapping | MutableSet):
            raise DefinitionError(
                f"{where} would be shared by every job in a worker and never saved. Annotate it to make it a field "
                f"(`{name}: {type(value).__name__} = ...`), or as a ClassVar if it is a constant."
            )
    if not isinstance(cls.options, Options):
        raise DefinitionError(f"{cls.__name__}.options must be an Options, such as `Options(batch_size=50)`.")


def _check_retry_on(cls: Any) -> None:
    if not isinstance(cls.retry_on, tuple) or not all(
        issubclass(each, Exception) if isinstance(each, type) else each in range(400, 600) for each in cls.retry_on
    ):
        raise DefinitionError(
            f"{cls.__name__}.retry_on must be a tuple of exception classes and of statuses from 400 to 599, such as "
            "`(TimeoutError, 500)` or `(500,)`."
        )


class Job(Struct, Hooks, metaclass=_JobMeta):
    """The base of all job classes. Annotated fields are the job's parameters, and `options` its default options."""

    KIND: ClassVar[Kind]
    options: ClassVar[Options] = Options()
    retry_on: ClassVar[RetryOn] = ()  # These errors, and these statuses of `ctx.http`, mean "try later".


class _OverRecords(Job):
    """A job that runs over records.

    If it has an inner struct or dataclass named `Input`, each record is converted to that type.
    """

    def start(self, ctx: Context) -> Any:
        """Return the job's records: a Query, a Soql, or any iterable. This method may only read."""

    def finish(self, ctx: Context) -> Any:
        """Run after the last chunk. The returned value becomes the job's `result`."""


class Batchable(_OverRecords):
    """A job that handles its records a chunk at a time. Define `execute`, and optionally `start` and `finish`."""

    KIND = Kind.BATCHABLE

    def execute(self, ctx: Context, records: list[Any]) -> Any:
        """Handle one chunk's records in one transaction. Raising rolls the whole chunk back."""
        raise NotImplementedError


class RequestJob(_OverRecords):
    """A job that handles its records one at a time. Define `process`, and optionally `start` and `finish`."""

    KIND = Kind.REQUEST_JOB

    def process(self, ctx: Context, request: Request) -> Any:
        """Handle one request. The returned value becomes its result, and raising fails this request alone."""
        raise NotImplementedError


class Queueable(Job):
    """A job that has no records and runs once. Define `execute`."""

    KIND = Kind.QUEUEABLE

    def execute(self, ctx: Context) -> Any:
        """Do the job's work, in one transaction."""
        raise NotImplementedError


class Stateful:
    """A mixin that carries a job's fields from `start` through the chunks to `finish`, saving them at each commit."""

    __slots__ = ()


class AllowsCallouts:
    """A mixin that lets a job use `ctx.http`. Such a job holds no database lock until it first writes."""

    __slots__ = ()


def defines(cls: type, method: str) -> bool:
    """Tell whether the class, or a base class that the user wrote, has its own version of the method."""
    found = getattr(cls, method, None)
    if method in _FREE_NAMES and not (inspect.isfunction(found) and len(inspect.signature(found).parameters) == 2):
        return False
    return found is not None and getattr(found, "__module__", None) != __name__
