"""Loading the job classes from the operator's files and modules."""

import inspect
import os
from collections.abc import Iterable, Mapping
from types import ModuleType

from batchwright.authoring.errors import DefinitionError
from batchwright.authoring.jobs import HOOKS, AllowsCallouts, Hooks, Job, RequestJob, defines
from batchwright.protocol.messages import CodeSnapshot, Setup
from batchwright.refusal import Invalid, suggest
from batchwright.worker.failures import describe_briefly
from batchwright.worker.importer import Importer
from batchwright.worker.late_imports import add_late_imports
from batchwright_events.types import Code


class Registry:
    """The job classes that a worker can run, by name, together with the service-wide hooks.

    Without an importer, the classes come from the calling process and never change.
    """

    def __init__(
        self, classes: Iterable[type[Job]] = (), hooks: Hooks | None = None, importer: Importer | None = None
    ) -> None:
        self.classes = {cls.__name__: cls for cls in classes}
        self.hooks, self.importer = hooks, importer
        self.snapshot = importer.snapshot if importer else CodeSnapshot("in-process")
        self.problems: list[str] = []

    @classmethod
    def load(cls, setup: Setup) -> "Registry":
        """Import the sources and hooks that the setup names. What cannot be loaded is listed in `problems`."""
        hooks_source, _, hooks_name = (setup.hooks or "").rpartition(":")
        modules = (source for source in (*setup.sources, hooks_source) if not source.endswith(".py"))
        registry = cls(importer=(importer := Importer(setup.code, {name.partition(".")[0] for name in modules})))
        if setup.django_settings:
            try:
                importer.import_source(setup.django_settings)
                os.environ["DJANGO_SETTINGS_MODULE"] = setup.django_settings
                importer.import_source("django").setup()
            except BaseException as error:
                registry.problems.append(
                    f"Django cannot be set up from {setup.django_settings}: {describe_briefly(error)}"
                )
        for source in setup.sources:
            try:
                registry._register(importer.import_source(source))
            except BaseException as error:
                registry.problems.append(f"{source} cannot be loaded: {describe_briefly(error)}")
        if setup.hooks:
            try:
                registry.hooks = hooks_in(
                    vars(importer.import_source(hooks_source)) if hooks_source else {}, hooks_name
                )
            except BaseException as error:
                registry.classes.clear()  # No job may run without the operator's hooks.
                registry.problems.append(f"The hooks {setup.hooks} cannot be loaded: {describe_briefly(error)}")
        if setup.code is None:
            add_late_imports(importer)
        importer.freeze()
        return registry

    @property
    def fingerprint(self) -> str:
        return self.snapshot.fingerprint

    def find(self, name: str) -> type[Job]:
        if name not in self.classes:
            hint = " ".join(self.problems) or suggest(name, self.classes)
            raise Invalid(f"There is no job class {name[:100]!r}. {hint}", "unknown_job")
        return self.classes[name]

    def code_of(self, job: type[Job]) -> Code:
        """Return the code's fingerprint, the optional methods that apply to the job, and whether it may call out."""
        hooks = [name for name in HOOKS if defines(job, name) or defines(type(self.hooks), name)]
        return Code(
            self.fingerprint,
            [name for name in ("start", "finish") if defines(job, name)] + hooks,
            issubclass(job, AllowsCallouts),
        )

    def is_stale(self) -> bool:
        """Tell whether loading the files again might give other classes."""
        return bool(self.problems) or (self.importer is not None and self.importer.has_changed())

    def _register(self, module: ModuleType) -> None:
        for name, job in vars(module).items():
            if not inspect.isclass(job) or not issubclass(job, Job) or name.startswith("_"):
                continue
            main, other = ("process", "execute") if issubclass(job, RequestJob) else ("execute", "process")
            # A class without its main method is a base class, unless it has the wrong kind's method.
            if not defines(job, main):
                if defines(job, other):
                    raise DefinitionError(f"{name} is a {job.KIND}, so its method must be named {main}, not {other}.")
            elif self.classes.setdefault(job.__name__, job) is not job:
                raise DefinitionError(f"Two job classes are named {job.__name__}. Rename one.")


def hooks_in(namespace: Mapping[str, object], name: str) -> Hooks:
    found = namespace.get(name)
    if not inspect.isclass(found) or not issubclass(found, Hooks):
        raise DefinitionError("the setting must name a subclass of Hooks, as in hooks.py:Audit.")
    return found()
