"""The job classes in the operator's files, and whether those files have changed since they were loaded."""

import importlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from batchwright.authoring.errors import DefinitionError
from batchwright.authoring.jobs import HOOKS, AllowsCallouts, Hooks, Job, RequestJob, defines
from batchwright.refusal import Invalid, suggest
from batchwright.worker.failures import describe_briefly
from batchwright_events.facts import Code

_OURS = str(Path(__file__).parents[1])
_OUR_PACKAGES = ("batchwright", "batchwright_events", "batchwright_projections")
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


class Registry:
    def __init__(self, classes: Iterable[type[Job]] = (), hooks: Hooks | None = None) -> None:
        self.classes = {cls.__name__: cls for cls in classes}
        self.hooks = hooks
        self.problems: list[str] = []
        self.fingerprint = "in-process"
        self.files: dict[str, bytes] = {}  # as they were loaded
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._modules_seen: set[str] | None = None

    @classmethod
    def load(cls, sources: list[str], hooks: str | None) -> "Registry":
        registry = cls()
        registry._modules_seen = set(sys.modules)
        for source in sources:
            try:
                registry._register(_import(source))
            except BaseException as error:
                registry.problems.append(f"{source} cannot be loaded: {describe_briefly(error)}")
        if hooks:
            try:
                registry.hooks = _load_hooks(hooks)
            except BaseException as error:
                registry.classes.clear()  # no job may run without the operator's hooks
                registry.problems.append(f"The hooks {hooks} cannot be loaded: {describe_briefly(error)}")
        registry.watch(inspect.getfile(job) for job in registry.classes.values())
        registry.watch_new_modules()
        contents = {
            path: Path(path).read_bytes()
            for path, stamp in registry._stamps.items()
            if stamp and not path.startswith(_OURS)
        }
        registry.fingerprint = sha256(b"\0".join(sorted(contents.values()))).hexdigest()[:16]
        registry.files = {path: data for path, data in contents.items() if not path.startswith(_INSTALLED)}
        return registry

    def find(self, name: str) -> type[Job]:
        if name not in self.classes:
            hint = " ".join(self.problems) or suggest(name, self.classes)
            raise Invalid(f"There is no job class {name[:100]!r}. {hint}", "unknown_job")
        return self.classes[name]

    def code_of(self, job: type[Job]) -> Code:
        hooks = [name for name in HOOKS if defines(job, name) or defines(type(self.hooks), name)]
        return Code(
            self.fingerprint,
            [name for name in ("start", "finish") if defines(job, name)] + hooks,
            issubclass(job, AllowsCallouts),
        )

    def is_stale(self) -> bool:
        return bool(self.problems) or any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def watch(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._stamps.setdefault(path, _stamp(path))

    def watch_new_modules(self) -> None:
        """Job code may import its own modules late, inside a method."""
        if self._modules_seen is None or len(sys.modules) == len(self._modules_seen):
            return
        new = {name: module for name, module in list(sys.modules.items()) if name not in self._modules_seen}
        self._modules_seen = set(sys.modules)
        paths = (
            vars(m).get("__file__")
            for n, m in new.items()
            if inspect.ismodule(m) and n.split(".")[0] not in _OUR_PACKAGES
        )
        self.watch(path for path in paths if isinstance(path, str) and not path.startswith(_INSTALLED))

    def _register(self, module: ModuleType) -> None:
        self.watch([module.__file__] if module.__file__ else [])
        for name, job in vars(module).items():
            if not inspect.isclass(job) or not issubclass(job, Job) or name.startswith("_"):
                continue
            main, other = ("process", "execute") if issubclass(job, RequestJob) else ("execute", "process")
            if not defines(job, main):  # a base class, unless it has the other kind's method
                if defines(job, other):
                    raise DefinitionError(f"{name} is a {job.KIND}, so its method must be named {main}, not {other}.")
            elif self.classes.setdefault(job.__name__, job) is not job:
                raise DefinitionError(f"Two job classes are named {job.__name__}. Rename one.")


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).resolve()
    if not path.is_file():
        raise FileNotFoundError("there is no such file")
    for module in list(sys.modules.values()):
        if inspect.ismodule(module) and vars(module).get("__file__") == str(path):  # another jobs file imported it
            return module
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{sha256(bytes(path)).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__loader__ = str(path), SourceFileLoader(name, str(path))
    try:
        # Compiled from the source: cached bytecode misses an edit within the same second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _load_hooks(reference: str) -> Hooks:
    source, _, name = reference.rpartition(":")
    found = getattr(_import(source), name, None) if source else None
    if not inspect.isclass(found) or not issubclass(found, Hooks):
        raise DefinitionError("the setting must name a subclass of Hooks, as in hooks.py:Audit.")
    return found()


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
