"""Finding the operator's modules that job code will import only later, from inside a function."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from itertools import chain, islice
from pathlib import Path

from batchwright.worker.importer import Importer, place_of

_MAY_IMPORT_LATER = re.compile(rb"(^[ \t]+|[:;][ \t]*)(import|from)[ \t]", re.MULTILINE)
_IMPORTS_BY_NAME = re.compile(rb"\b(import_module|__import__)\(")
_MOST_NEIGHBOURS = 500


def add_late_imports(importer: Importer) -> None:
    """Add modules that are imported inside functions, and their imports, to the snapshot without running them."""
    files, modules = importer.snapshot.files, importer.snapshot.modules
    loaded, searched, tried = set(files), set[str](), set[str]()
    while paths := files.keys() - searched:
        searched |= paths
        names = {path: name for name, path in modules.items()}
        for path in paths:
            if _IMPORTS_BY_NAME.search(files[path]):
                _add_neighbours(importer, Path(path).parent)
            if path not in loaded or _MAY_IMPORT_LATER.search(files[path]):
                name = names.get(path, "")
                package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
                for imported in set(_imported_names(files[path], package)) - tried:
                    tried.add(imported)
                    _add_module(importer, imported)


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # The error is reported if the file is ever imported.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _add_module(importer: Importer, dotted: str) -> None:
    """Add a module and its parent packages to the snapshot. The name's last part may be an attribute of a module."""
    name, *parts = dotted.split(".")
    spec = importer.find_on_disk(name)
    place = spec and place_of(spec)
    while place and importer.is_own(name, place):
        with suppress(OSError):
            importer.add(importer.snapshot.modules.get(name, place), name)
        if not parts or (place.endswith(".py") and not place.endswith("__init__.py")):
            return
        inner = Path(place.removesuffix("__init__.py"), parts[0])
        name = f"{name}.{parts.pop(0)}"
        place = next((str(each) for each in (inner / "__init__.py", Path(f"{inner}.py"), inner) if each.exists()), None)


def _add_neighbours(importer: Importer, folder: Path) -> None:
    """Add the Python files in a folder and its direct subfolders, where a computed import most likely points."""
    for path in islice(chain(folder.glob("*.py"), folder.glob("[!.]*/*.py")), _MOST_NEIGHBOURS):
        with suppress(OSError):
            importer.add(str(path))
