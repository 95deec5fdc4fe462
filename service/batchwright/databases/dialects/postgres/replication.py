"""Reading the state of a PostgreSQL server's replicas."""

from batchwright.databases.dialect import Connection
from batchwright.databases.replicas import LagUnknown, Replica, Replicas

_POSITION = """
SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::int8,
    current_user, (SELECT min(slot_name::text) FROM pg_replication_slots
        WHERE slot_type = 'physical' AND NOT active AND restart_lsn IS NOT NULL)
"""
_REPLICAS = """
SELECT application_name, state, (replay_lsn - '0/0')::int8, extract(epoch FROM replay_lag)::float8
FROM pg_stat_replication
"""


def read_replicas(connection: Connection) -> Replicas:
    try:
        [(position, role, idle_slot)], rows = connection.fetch(_POSITION).rows, connection.fetch(_REPLICAS).rows
    except connection.DriverError as error:
        raise LagUnknown(str(error).partition("\n")[0]) from None
    if any(state is None for _, state, _, _ in rows):
        raise LagUnknown(f"the role may not see it. To let it: GRANT pg_monitor TO {connection.dialect.quote(role)}")
    if any(state in ("startup", "catchup") and at is None for _, state, at, _ in rows):
        raise LagUnknown("a replica is still connecting")
    if idle_slot:
        raise LagUnknown(f"the replica of the slot {idle_slot} is not connected")
    # A backup or an archiver of the log replays nothing.
    return Replicas(position, [Replica(name, at, lag_s) for name, _, at, lag_s in rows if at is not None])
