"""The stated limits on what users send and jobs keep. Past one, the answer is a refusal that names it."""

MB = 2**20

HEADER_BYTES = 1 * MB
BODY_BYTES = 16 * MB
UPLOAD_BYTES = 4096 * MB
WHOLE_FILE_BYTES = 256 * MB  # JSON arrays and workbooks, which are read in one piece
RECORD_BYTES = 4 * MB
CHUNK_BYTES = 64 * MB
PARAMS_BYTES = 1 * MB
STATE_BYTES = 16 * MB
RESULT_BYTES = 1 * MB
EFFECTS_BYTES = 64 * MB  # the jobs and emails of one transaction
MESSAGE_CHARS = 2_000
TRACEBACK_CHARS = 8_000
CHANGES_SHOWN = 2_000  # rows of one transaction of a dry run
COUNTERS = 1_000
UNFINISHED_JOBS = 10_000
SCHEDULES = 1_000
TOKENS = 1_000
OPEN_STREAMS = 1_000


def megabytes(size: int) -> str:
    return f"{size / MB:,.4g} MB"


def cut(text: str, limit: int = MESSAGE_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [cut from {len(text):,} characters]"


CHUNK_GROUP_MS = 200  # about how long an attempt at several chunks should take
