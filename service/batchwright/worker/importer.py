"""Importing the operator's own modules from a snapshot, so that no edit on disk reaches a job that is under way."""

import importlib
import linecache
import math
import site
import sys
import sysconfig
from collections.abc import Sequence
from hashlib import sha256
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from batchwright.databases.errors import Fatal
from batchwright.protocol.messages import CodeSnapshot
from batchwright.worker.packages import name_in_package, root_of

_OUR_PACKAGES = ("batchwright", "batchwright_events", "batchwright_projections")
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())

_Stamp = tuple[int, int] | None


class CodeChanged(Fatal):
    """A module that is missing from the snapshot was edited while the job ran."""


def is_installed(path: str) -> bool:
    """Tell whether the file is in the standard library or an installed package."""
    return path.startswith(_INSTALLED)


class Importer:
    """An import hook that serves the operator's modules from a snapshot of their source.

    Until `freeze` is called, each file that is imported is added to the snapshot. After that, imports read the snapshot
    and not the disk. `packages` count as the operator's own even if they are installed.
    """

    def __init__(self, snapshot: CodeSnapshot | None, packages: set[str]) -> None:
        self.snapshot, self._is_frozen = snapshot or CodeSnapshot(), snapshot is not None
        self.code_time = math.inf
        self._packages = packages
        self._stamps: dict[str, _Stamp | bool] = {}
        self._late_stamps: dict[str, _Stamp | bool] = {}
        # No file's stamp equals False, so a worker that was given older code knows that it is out of date.
        for path, data in self.snapshot.files.items():
            self._stamps[path] = _stamp(path) if _read(path) == data else False
        for source, path in self.snapshot.sources.items():
            self._stamps[source] = self._stamps[path] if str(Path(source).resolve()) == path else False
        sys.meta_path.insert(0, self)

    def freeze(self) -> None:
        """Stop adding files to the snapshot, and compute its fingerprint."""
        if not self._is_frozen:
            self._is_frozen = True
            self.snapshot.fingerprint = sha256(b"\0".join(sorted(self.snapshot.files.values()))).hexdigest()[:16]

    def has_changed(self) -> bool:
        """Tell whether any imported file has changed on disk since it was read."""
        return self.has_late_import_changed() or any(_stamp(path) != old for path, old in self._stamps.items())

    def has_late_import_changed(self) -> bool:
        return any(_stamp(path) != old for path, old in self._late_stamps.items())

    def is_own(self, name: str, path: str) -> bool:
        """Tell whether a module is the operator's own code, and so belongs in the snapshot."""
        package = name.partition(".")[0]
        return package not in _OUR_PACKAGES and (package in self._packages or not is_installed(path))

    def add(self, path: str, name: str | None = None) -> None:
        """Take a file, or the folder of a namespace package, into the snapshot."""
        if path.endswith(".py") and path not in self.snapshot.files:
            self._stamps[path] = _stamp(path)
            self.snapshot.files[path] = Path(path).read_bytes()
        if name:
            self.snapshot.modules[name] = path

    def import_source(self, source: str) -> ModuleType:
        """Import a source of jobs from the settings, which is a path ending in .py or a module's name."""
        if not source.endswith(".py"):
            sys.path.insert(0, str(Path.cwd()))
            return importlib.import_module(source)
        if not self._is_frozen and Path(source).is_file():
            self._stamps[source] = _stamp(source)
            self.add(self.snapshot.sources.setdefault(source, str(Path(source).resolve())))
        if (path := self.snapshot.sources.get(source)) is None:
            raise FileNotFoundError("there is no such file")
        for module in list(sys.modules.values()):  # Another jobs file may already have imported this one.
            if isinstance(module, ModuleType) and vars(module).get("__file__") == path:
                return module
        sys.path.append(str(Path.cwd()))
        name = self._name_in_package(path)
        return self._import_from_package(path, name) if name else self._import_plain_file(path)

    def _name_in_package(self, path: str) -> str | None:
        if not self._is_frozen:
            return name_in_package(Path(path), self.snapshot.files[path])
        # The folders may have changed since, so the snapshot says how the file was imported.
        name = next((name for name, place in self.snapshot.modules.items() if place == path), None)
        return None if name == Path(path).stem else name

    def _import_from_package(self, path: str, name: str) -> ModuleType:
        file = Path(path)
        sys.path.insert(0, str(root_of(file, name)))
        # Neighbours can still be imported by their bare names, but a `shop/email.py` must not hide Python's own.
        sys.path.append(str(file.parent))
        self.add(path, name)
        module = importlib.import_module(name)
        if (spec := self.find_on_disk(file.stem)) and spec.origin == path:
            sys.modules.setdefault(file.stem, module)  # A neighbour that imports the bare name gets no second copy.
        return module

    def _import_plain_file(self, path: str) -> ModuleType:
        sys.path.insert(0, str(Path(path).parent))
        stem = Path(path).stem
        name = stem if stem not in sys.modules else f"{stem}_{sha256(path.encode()).hexdigest()[:8]}"
        module = sys.modules[name] = ModuleType(name)
        module.__file__, module.__loader__ = path, (loader := _Loader(name, path, self.snapshot.files[path]))
        try:
            exec(loader.get_code(name), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        return module

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        snapshot = self.snapshot
        if (known := snapshot.modules.get(name)) in snapshot.files and known:
            return self._spec(name, known)
        spec = self.find_on_disk(name, path)
        if spec is None and known:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [known]
        if spec is None or not (place := place_of(spec)) or not self.is_own(name, place):
            return spec
        if not self._is_frozen:
            self.add(place, name)
        elif place.endswith(".py") and place not in snapshot.files:
            self._check_late_import(place)
        return self._spec(name, place) if place in snapshot.files else spec

    def find_on_disk(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        return next(filter(None, specs), None)

    def _spec(self, name: str, path: str) -> ModuleSpec | None:
        return spec_from_file_location(name, path, loader=_Loader(name, path, self.snapshot.files[path]))

    def _check_late_import(self, path: str) -> None:
        """Raise CodeChanged if a file that the snapshot lacks was edited after the job took its snapshot.

        The snapshot lacks a file if nothing in the source showed that it would be imported.
        """
        self._late_stamps[path] = _stamp(path)
        if Path(path).stat().st_ctime > self.code_time:
            raise CodeChanged(
                f"{path} was changed while the job ran, and is imported in a way that could not be foreseen. "
                "Resume the job to go on with the code as it is now."
            )


def place_of(spec: ModuleSpec) -> str | None:
    """Return a module's Python file, or the first folder of a namespace package."""
    if spec.origin:
        return spec.origin if type(spec.loader) is SourceFileLoader else None
    return next(iter(spec.submodule_search_locations or ()), None)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def get_code(self, name: str | None) -> CodeType:
        """Compile from the source, since cached bytecode misses an edit that was made within its second."""
        code: CodeType = self.source_to_code(self._source, self.path)
        # Tracebacks must show the snapshot's lines, even if the file on disk has changed.
        lines = decode_source(self._source).splitlines(keepends=True)
        linecache.cache[self.path] = len(self._source), None, lines, self.path
        return code


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def _stamp(path: str) -> _Stamp:
    """Return the file's change time and size, or None if the file cannot be found."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
