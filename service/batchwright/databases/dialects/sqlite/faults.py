"""Whose fault each of SQLite's errors is."""

import re
import sqlite3

from batchwright.databases.errors import Fault

_FAULTS = {
    **dict.fromkeys(("ERROR", "ABORT", "TOOBIG", "CONSTRAINT", "MISMATCH", "RANGE"), Fault.WORK),
    # LOCKED is about the connection's own cursors, and AUTH and INTERRUPT about what job code did with it.
    **dict.fromkeys(("LOCKED", "AUTH", "INTERRUPT", "MISUSE", "NOTFOUND"), Fault.WORK),
    "BUSY": Fault.LOCK,
    "NOMEM": Fault.SIZE,
    "SCHEMA": Fault.COLLISION,
    "READONLY": Fault.READ_ONLY,
    **dict.fromkeys(("IOERR", "FULL", "CANTOPEN", "PROTOCOL", "NOTADB"), Fault.OUTAGE),
    **dict.fromkeys(("INTERNAL", "PERM", "CORRUPT", "NOLFS"), Fault.JOB),
}
_BY_CODE = {getattr(sqlite3, f"SQLITE_{name}"): fault for name, fault in _FAULTS.items()}
_NOT_THERE = re.compile(r"no such (table|column):|table .* has no column named")


def code_of(error: Exception) -> int:
    """Return the primary result code of a SQLite error, without its extended part."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def fault_of_error(error: Exception) -> Fault:
    return Fault.SCHEMA if _NOT_THERE.match(str(error)) else _BY_CODE.get(code_of(error), Fault.WORK)
