"""Keeping an ORM's converters away from the statements that are not its own.

Django has sqlite3 turn a column that is declared as a date or a bool into that Python type. The converters are listed
for the whole process, and a connection either uses them or does not. `ctx.db` shares its connection with Django, and
must get values as they are stored. So the list is emptied while one of its statements starts, which is when sqlite3
looks at it.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager

lock = threading.RLock()  # A statement that needs the converters holds this while it starts.


@contextmanager
def without_converters() -> Iterator[None]:
    with lock:
        converters = dict(sqlite3.converters)
        sqlite3.converters.clear()
        try:
            yield
        finally:
            sqlite3.converters.update(converters)
