"""The ledger's PostgreSQL tables, as a list of migrations.

A ledger's format is the number of migrations that it has had. Never change a migration that has been released.
"""

import psycopg

from batchwright_events.event import LedgerError

MIGRATIONS = [
    """
    CREATE SCHEMA IF NOT EXISTS batchwright;
    CREATE TABLE batchwright.ledger (format int NOT NULL, term bigint NOT NULL, leader text, admin_token text);
    INSERT INTO batchwright.ledger VALUES (0, 0);
    CREATE TABLE batchwright.events (
        position bigint PRIMARY KEY, job text, type text NOT NULL, at text NOT NULL, actor text NOT NULL,
        data bytea, payload_hash bytea, hash bytea NOT NULL, data_hash bytea
    );
    CREATE INDEX events_by_job ON batchwright.events (job, position);
    CREATE TABLE batchwright.payloads (position bigint PRIMARY KEY, data bytea NOT NULL);
    CREATE TABLE batchwright.views (
        name text COLLATE "C", scope bytea, number bigint, data bytea NOT NULL, PRIMARY KEY (name, scope, number)
    ) WITH (fillfactor = 70);

    -- The writer's whole commit is one call, so that a leader that freezes leaves no transaction open.
    -- Plans are kept from when the tables were small, so they must not scan; and a scan's penalty must not start JIT.
    CREATE FUNCTION batchwright.append(
        writers_term bigint,
        positions bigint[], jobs text[], types text[], ats text[], actors text[],
        bodies bytea[], payload_hashes bytea[], hashes bytea[], body_hashes bytea[],
        payload_positions bigint[], contents bytea[],
        erased_jobs text[], erased_firsts bigint[], erased_lasts bigint[], forgotten text[], cut bigint,
        dropped_names text[], dropped_scopes bytea[],
        names text[], scopes bytea[], numbers bigint[], rows bytea[]
    ) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
    BEGIN
        IF writers_term <> (SELECT term FROM batchwright.ledger) THEN
            RAISE EXCEPTION 'another instance leads' USING ERRCODE = 'BW001';
        END IF;
        INSERT INTO batchwright.events
            SELECT * FROM unnest(positions, jobs, types, ats, actors, bodies, payload_hashes, hashes, body_hashes);
        INSERT INTO batchwright.payloads SELECT * FROM unnest(payload_positions, contents);
        FOR i IN 1..cardinality(erased_jobs) LOOP
            DELETE FROM batchwright.payloads p WHERE p.position BETWEEN erased_firsts[i] AND erased_lasts[i]
                AND (SELECT job FROM batchwright.events e WHERE e.position = p.position)
                    IS NOT DISTINCT FROM erased_jobs[i];
        END LOOP;
        IF cut > 0 OR cardinality(forgotten) > 0 THEN
            DELETE FROM batchwright.events e WHERE e.position <= cut;
            UPDATE batchwright.events SET data = NULL, data_hash = sha256(data)
                WHERE job = ANY(forgotten) AND data IS NOT NULL;
        END IF;
        FOR i IN 1..cardinality(dropped_names) LOOP
            DELETE FROM batchwright.views WHERE name = dropped_names[i] AND scope = dropped_scopes[i];
        END LOOP;
        FOR i IN 1..cardinality(names) LOOP
            IF rows[i] IS NULL THEN
                DELETE FROM batchwright.views WHERE name = names[i] AND scope = scopes[i] AND number = numbers[i];
            ELSE
                INSERT INTO batchwright.views VALUES (names[i], scopes[i], numbers[i], rows[i])
                    ON CONFLICT (name, scope, number) DO UPDATE SET data = excluded.data;
            END IF;
        END LOOP;
        NOTIFY batchwright;
    END $$;
    """,
    """
    -- Jobs may use this database, and as this role. Workers set this mark in every transaction of job code.
    CREATE FUNCTION batchwright.refuse_job_code() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE EXCEPTION 'job code cannot change batchwright.%, which belongs to the ledger', TG_TABLE_NAME;
    END $$;
    DO $$
    DECLARE
        name text;
    BEGIN
        FOREACH name IN ARRAY ARRAY['ledger', 'events', 'payloads', 'views'] LOOP
            EXECUTE format(
                'CREATE TRIGGER refuse_job_code BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON batchwright.%I '
                'WHEN (current_setting(''batchwright.job_code'', true) = ''on'') '
                'EXECUTE FUNCTION batchwright.refuse_job_code()',
                name
            );
        END LOOP;
    END $$
    """,
]

_MIGRATION_LOCK = 0x42574D47


async def migrate(connection: psycopg.AsyncConnection[tuple[object, ...]], *, create: bool) -> None:
    """Apply the migrations that the ledger lacks. Refuse a newer ledger, and a missing one unless `create` is set."""
    format = await _read_format(connection)
    if not format and not create:
        raise LedgerError("That database has no ledger. `batchwright serve` or `batchwright migrate` creates it.")
    if format > len(MIGRATIONS):
        raise LedgerError(
            f"The ledger has format {format}, and this version of Batchwright "
            f"reads up to format {len(MIGRATIONS)}. Upgrade Batchwright."
        )
    if format < len(MIGRATIONS):
        # Several instances may start at once, and only one of them must migrate.
        await connection.execute(f"SELECT pg_advisory_lock({_MIGRATION_LOCK})")
        async with connection.transaction():
            for script in MIGRATIONS[await _read_format(connection) :]:
                await connection.execute(f"{script}; UPDATE batchwright.ledger SET format = format + 1".encode())
        await connection.execute(f"SELECT pg_advisory_unlock({_MIGRATION_LOCK})")


async def _read_format(connection: psycopg.AsyncConnection[tuple[object, ...]]) -> int:
    """Return the ledger's format, or 0 if the database has no ledger."""
    if await (await connection.execute("SELECT to_regclass('batchwright.ledger')")).fetchone() == (None,):
        return 0
    [(format,)] = await (await connection.execute("SELECT format FROM batchwright.ledger")).fetchall()
    assert isinstance(format, int)
    return format
