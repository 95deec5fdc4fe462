"""Whose fault each of PostgreSQL's errors is."""

import psycopg

from batchwright.databases.errors import Fault

# The keys are classes of SQLSTATEs, and the single codes that differ from their class.
_FAULTS = {
    **dict.fromkeys(("03", "09", "0A", "0B", "0F", "0L", "0P", "0Z", "10"), Fault.WORK),  # A statement is misused.
    "08": Fault.OUTAGE,
    "08P01": Fault.WORK,  # A protocol violation may be a wrong number of parameters.
    **dict.fromkeys(("20", "21", "22", "23", "27", "44"), Fault.WORK),  # A value is bad, or breaks a constraint.
    **dict.fromkeys(("24", "25", "26", "2B", "2D", "34", "3B"), Fault.WORK),  # A cursor or a savepoint is misused.
    "25006": Fault.READ_ONLY,
    "25P03": Fault.TOO_LONG,  # This is idle_in_transaction_session_timeout.
    "25P04": Fault.TOO_LONG,  # This is transaction_timeout.
    "28": Fault.JOB,  # A foreign server refuses the role.
    **dict.fromkeys(("2F", "38", "39", "P0"), Fault.WORK),  # A function has raised.
    "3D": Fault.JOB,
    "3F": Fault.SCHEMA,
    "40": Fault.COLLISION,
    "40002": Fault.WORK,
    "40003": Fault.OUTAGE,
    "42": Fault.WORK,  # Which operator or cast is missing can depend on a record's values.
    "42501": Fault.JOB,  # The role lacks a right.
    **dict.fromkeys(("42P01", "42703", "42704"), Fault.SCHEMA),  # A table, a column or a type is not there.
    "53": Fault.OUTAGE,
    **dict.fromkeys(("53200", "53400", "54", "72"), Fault.SIZE),  # The work has passed a limit of the server's.
    "55": Fault.WORK,
    "55P03": Fault.LOCK,
    "57": Fault.OUTAGE,
    "57014": Fault.SIZE,  # This is statement_timeout, unless an operator has cancelled the statement.
    "58": Fault.OUTAGE,
    **dict.fromkeys(("58P01", "58P02"), Fault.WORK),  # A record may name a file.
    **dict.fromkeys(("F0", "HV"), Fault.JOB),  # The server's configuration, or a foreign table's, is wrong.
    "XX": Fault.JOB,  # The data is corrupt.
    "XX000": Fault.WORK,  # Extensions such as PostGIS report bad values with this.
}
# A trigger may raise any code for a record, and a row security policy refuses single rows.
_ABOUT_A_ROW = ("exec_stmt_raise", "ExecWithCheckOptions")


def fault_of_error(error: psycopg.Error) -> Fault:
    code = error.sqlstate or ""
    fault = _FAULTS.get(code) or _FAULTS.get(code[:2], Fault.WORK)
    if fault is not Fault.COLLISION and error.diag.source_function in _ABOUT_A_ROW:
        return Fault.WORK
    return Fault.OUTAGE if code == "57014" and "user request" in str(error) else fault


def unmasked(error: psycopg.Error) -> psycopg.Error:
    """Return the error with which the server ended the work, if psycopg raised its own over it as it cleaned up."""
    hidden = error.__context__
    if error.sqlstate is None and isinstance(hidden, psycopg.Error):
        return hidden if fault_of_error(hidden) in (Fault.OUTAGE, Fault.TOO_LONG) else error
    return error
