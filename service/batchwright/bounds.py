"""The documented limits on what users send and jobs keep. Going past one gives an error that names the limit."""

MB = 2**20

HEADER_BYTES = 1 * MB
BODY_BYTES = 16 * MB
UPLOAD_BYTES = 4096 * MB
WHOLE_FILE_BYTES = 256 * MB  # JSON arrays and workbooks have a lower limit, since they are read in one piece.
RECORD_BYTES = 4 * MB
CHUNK_BYTES = 64 * MB
PARAMS_BYTES = 1 * MB
STATE_BYTES = 16 * MB
RESULT_BYTES = 1 * MB
RESULTS_AT_ONCE_BYTES = 8 * MB  # An attempt whose requests have returned this much reports early.
EFFECTS_BYTES = 64 * MB  # The jobs and emails that one transaction queues count together.
TRACEBACK_CHARS = 8_000
CHANGES_SHOWN = 2_000  # A dry run shows at most this many changed rows for each transaction.
CHANGED_ROWS = 100_000  # One transaction can record this many changed rows.
CHANGED_BYTES = 64 * MB
COUNTERS = 1_000
UNFINISHED_JOBS = 10_000
SCHEDULES = 1_000
ENDED_SESSIONS = 1_000  # Each token can sign out this often within the lifetime of a session.
TOKENS = 1_000
OPEN_STREAMS = 1_000

CHUNK_GROUP_MS = 200  # An attempt that runs a group of chunks should take about this long.
TOO_SLOW = 1.5  # A self-sizing chunk shrinks when it takes this many times its target.


def megabytes(size: int) -> str:
    return f"{size / MB:,.4g} MB"
