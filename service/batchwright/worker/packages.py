"""Finding the name under which a file of jobs belongs to a package, as `python -m` would know it."""

import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.", re.MULTILINE)


def name_in_package(file: Path, source: bytes) -> str | None:
    """Return the file's dotted name, or None if it is a plain file that imports its neighbours by their own names.

    A package needs no `__init__.py`, so the folders alone do not say where it begins. The file's own imports count
    first, since they are the same from whichever folder the command is given.
    """
    if not file.stem.isidentifier():
        return None
    folders = list(takewhile(lambda folder: folder.name.isidentifier(), file.parents))
    regular = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), folders))
    tops = folders[max(len(regular) - 1, 0) :]
    likely = [top for top in tops if _imports(source, top.name)]
    if regular or _RELATIVE_IMPORT.search(source):
        likely += [top for top in tops if top.parent == Path.cwd() and top.name != "src"] + tops[:1]
    for top in likely:
        if _is_free(top, file):
            return ".".join(file.relative_to(top.parent).with_suffix("").parts).removesuffix(".__init__")
    return None


def root_of(file: Path, name: str) -> Path:
    """Return the folder that must be on the path for the file to be found under its dotted name."""
    return file.parents[name.count(".") + (file.stem == "__init__")]


def _imports(source: bytes, package: str) -> bool:
    return re.search(rb"^[ \t]*(from|import)[ \t]+%b\b" % package.encode(), source, re.MULTILINE) is not None


def _is_free(top: Path, file: Path) -> bool:
    """Tell whether the folder's name would import that folder, and hide no other module."""
    if top.name in sys.modules:
        places = getattr(sys.modules[top.name], "__path__", ())
    elif (top / "__init__.py").is_file():
        return top.name not in sys.stdlib_module_names
    elif spec := PathFinder.find_spec(top.name, [str(file.parent)]) or find_spec(top.name):
        places = spec.submodule_search_locations or ()
    else:
        return True
    return any(Path(place).resolve() == top for place in places)
