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


class Hooks:
    """Optional methods around a job's work. Define them on a job, or on a subclass named in the settings."""

    __slots__ = ()

    def before_validate(self, ctx: Context) -> Any: ...

    def validate(self, ctx: Context) -> Any:
        """Raise to refuse the submission."""

    def after_validate(self, ctx: Context) -> Any: ...

    def before_prepare(self, ctx: Context) -> Any: ...

    def after_prepare(self, ctx: Context) -> Any: ...

    def before_job(self, ctx: Context) -> Any: ...

    def after_job(self, ctx: Context) -> Any: ...

    def before_thread(self, ctx: Context) -> Any: ...

    def after_thread(self, ctx: Context) -> Any: ...

    def before_chunk(self, ctx: Context) -> Any: ...

    def after_chunk(self, ctx: Context) -> Any: ...

    def on_error(self, ctx: Context, error: JobError) -> Any:
        """Runs after the failed work has rolled back, in a transaction of its own."""

    def on_end(self, ctx: Context) -> Any:
        """Runs after every run, however it ended."""


HOOKS = [name for name in vars(Hooks) if not name.startswith("_")]
_METHODS = {*HOOKS, "start", "execute", "process", "finish"}


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class _JobMeta(StructMeta):
    def __new__(mcls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **config: Any) -> Any:
        # `dict` gives functools.cached_property a place for things that are not state.
        config = {"kw_only": True, "dict": True, "forbid_unknown_fields": True} | config
        cls = super().__new__(mcls, name, bases, namespace, **config)
        _check_definition(cls, namespace)
        return cls


def _check_definition(cls: Any, namespace: dict[str, Any]) -> None:
    annotated = inspect.get_annotations(cls)
    for field in cls.__struct_fields__:
        where = f"{cls.__name__}.{field}"
        if field in Options.__struct_fields__:
            raise DefinitionError(
                f"{where} is named like an option, but as a field it would not set it. "
                f"Write `options = Options({field}=...)`, or rename the field."
            )
        if field in _METHODS or field in ("options", "Input"):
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
        if name in Options.__struct_fields__ and not hasattr(value, "__get__"):
            raise DefinitionError(f"{where} would not set the option. Write `options = Options({name}={value!r})`.")
        if isinstance(value, MutableSequence | MutableMapping | MutableSet):
            raise DefinitionError(
                f"{where} would be shared by every job in a worker and never saved. Annotate it to make it a field "
                f"(`{name}: {type(value).__name__} = ...`), or as a ClassVar if it is a constant."
            )
    if not isinstance(cls.options, Options):
        raise DefinitionError(f"{cls.__name__}.options must be an Options, such as `Options(batch_size=50)`.")


class Job(Struct, Hooks, metaclass=_JobMeta):
    """Annotated fields are the job's parameters."""

    KIND: ClassVar[Kind]
    options: ClassVar[Options] = Options()


class _OverRecords(Job):
    """An inner class `Input`, a struct or a dataclass, makes each record one of those."""

    def start(self, ctx: Context) -> Any:
        """Return a Query or any iterable of records. It may only read."""

    def finish(self, ctx: Context) -> Any:
        """Runs after the last chunk. What it returns is the job's `result`."""


class Batchable(_OverRecords):
    KIND = Kind.BATCHABLE

    def execute(self, ctx: Context, records: list[Any]) -> Any:
        """Handle one chunk, in one transaction."""
        raise NotImplementedError


class RequestJob(_OverRecords):
    KIND = Kind.REQUEST_JOB

    def process(self, ctx: Context, request: Request) -> Any:
        """Handle one request. What it returns is the request's message; raising fails the request."""
        raise NotImplementedError


class Queueable(Job):
    KIND = Kind.QUEUEABLE

    def execute(self, ctx: Context) -> Any:
        """Do one piece of work, in one transaction."""
        raise NotImplementedError


class Stateful:
    """Fields carry over from `start` through the chunks to `finish`, and commit with the work."""

    __slots__ = ()


class AllowsCallouts:
    """The job may use `ctx.http`, and holds no database lock until it first writes."""

    __slots__ = ()


def defines(cls: type, method: str) -> bool:
    """Whether the class, or a base class of the user's, has its own version of the method."""
    found = getattr(cls, method, None)
    return found is not None and getattr(found, "__module__", None) != __name__
