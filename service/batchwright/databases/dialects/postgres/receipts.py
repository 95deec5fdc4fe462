"""Where receipts are kept in a PostgreSQL database.

Their table is always named with its schema, so no search_path that a job sets can redirect it. A table that the role
can already use is taken wherever it is, and one is created only if there is none. Receipts of format 1 went to
whichever table the search_path showed, so a lost attempt's receipts are looked for in every such table.
"""

from batchwright.databases.dialect import RECEIPTS, Connection

_USABLE_TABLES = f"""
SELECT format('%I.%I', nspname, relname) FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = '{RECEIPTS}' AND relkind = 'r' AND relpersistence <> 't' AND has_schema_privilege(relnamespace, 'USAGE')
  AND has_table_privilege(pg_class.oid, 'INSERT') AND has_table_privilege(pg_class.oid, 'SELECT')
ORDER BY pg_table_is_visible(pg_class.oid) DESC, pg_class.oid
"""
_CREATION_LOCK = 0x42575243


def usable_tables(connection: Connection) -> list[str]:
    """Return the full name of each receipt table that this role can use. New receipts go into the first."""
    return [name for (name,) in connection.fetch(_USABLE_TABLES).rows]


def definition(table: str) -> str:
    return (
        f"CREATE TABLE IF NOT EXISTS {table} (attempt TEXT NOT NULL, part BIGINT NOT NULL, job TEXT NOT NULL, "
        "position BIGINT NOT NULL, report BYTEA, PRIMARY KEY (attempt, part))"
    )


def create(connection: Connection) -> str:
    """Create the receipt table within the open transaction, and return its full name."""
    # If two workers created the table at once without the lock, the second would fail.
    lock = f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})"
    connection.fetch(f"SET LOCAL search_path TO DEFAULT; {lock}; {definition(RECEIPTS)}")
    name: str = connection.fetch("SELECT format('%I.%I', current_schema(), $1::text)", [RECEIPTS]).rows[0][0]
    return name


def remedy() -> str:
    """Return the SQL with which a database's owner can set up the receipt table for a role."""
    return f"{definition(RECEIPTS)}; GRANT SELECT, INSERT, DELETE ON {RECEIPTS} TO <role>;"
