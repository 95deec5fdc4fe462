"""The SQL that sets up each transaction of job code, and clears up after it."""

from batchwright.databases.dialect import RECEIPTS, Connection

# Each row is a SET statement that overrides a setting under which values would be read inexactly, or a commit could be
# lost.
_OVERRIDES = """
SELECT 'SET LOCAL ' || setting FROM (VALUES
    ('synchronous_commit = on', current_setting('synchronous_commit') = 'off'),
    ('DateStyle = ISO', current_setting('DateStyle') NOT LIKE 'ISO%'),
    ('IntervalStyle = postgres', current_setting('IntervalStyle') <> 'postgres'),
    ('extra_float_digits = 1', current_setting('extra_float_digits')::int < 1)
) AS overrides (setting, is_needed) WHERE is_needed
"""
# A role named batchwright has the ledger's schema first in its search_path, where `events` would hide the user's own.
# That schema is taken out or, if the user has tables there too, put last.
_PATH_WITHOUT_LEDGER = f"""
SELECT 'SET LOCAL search_path = ' || coalesce(
    string_agg(quote_ident(name), ', ' ORDER BY name = 'batchwright', place) FILTER (
        WHERE name <> 'batchwright' OR EXISTS (
            SELECT FROM pg_class WHERE relnamespace = to_regnamespace('batchwright') AND relkind IN ('r', 'p', 'v', 'm')
            AND relname NOT IN ('ledger', 'events', 'payloads', 'views', '{RECEIPTS}')
        )
    ),
    'pg_temp'
)
FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (name, place)
HAVING bool_or(name = 'batchwright' AND EXISTS (
    SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('batchwright') AND proname = 'refuse_job_code'
))
"""
# A wait must end well before statement_timeout, which would blame the statement.
_LONGEST_LOCK_WAIT = """
SELECT coalesce(min(setting::int / CASE name WHEN 'lock_timeout' THEN 1 ELSE 2 END), 2147483647) FROM pg_settings
WHERE name IN ('lock_timeout', 'statement_timeout') AND setting <> '0'
"""
# A pooler sets up a server connection with SET, and what it has set must survive our RESET ALL.
_SESSION_SETTINGS = """
SELECT format('SELECT set_config(%L, %L, false)', name, current_setting(name))
FROM (SELECT name FROM pg_settings WHERE source = 'session' UNION ALL SELECT 'role') AS settings
WHERE (name, current_setting(name)) <> ('role', 'none')
"""


def longest_lock_wait_ms(connection: Connection) -> int:
    """Return the longest wait for a lock that the settings of the role, the database and the URL leave room for."""
    longest: int = connection.fetch(_LONGEST_LOCK_WAIT).rows[0][0]
    return longest


def setting_up(connection: Connection) -> list[str]:
    """Return the statements to run after each BEGIN. Everything that they set is local to the transaction."""
    # A ledger in the same database checks this setting to refuse writes from job code.
    mark = "SET LOCAL batchwright.job_code = on"
    overrides = connection.fetch(f"{_OVERRIDES} UNION ALL {_PATH_WITHOUT_LEDGER}").rows
    return [mark, *(statement for (statement,) in overrides)]


def clearing_up(connection: Connection) -> list[str]:
    """Return the statements that undo the session state that job code may leave behind, except advisory locks."""
    restoring = (statement for (statement,) in connection.fetch(_SESSION_SETTINGS).rows)
    return ["CLOSE ALL", "SET SESSION AUTHORIZATION DEFAULT", "RESET ALL", *restoring, "UNLISTEN *", "DISCARD TEMP"]
