"""Turning whatever job code raises into a failure that can be stored, shown and grouped."""

import re
import traceback
from hashlib import sha256
from pathlib import Path
from types import FrameType

from batchwright import bounds
from batchwright.redaction import sanitize
from batchwright_events.types import Failure
from batchwright_events.values import printable

_OURS = str(Path(__file__).parents[1])
_PYTHON_MACHINERY = re.compile(r"/asyncio/|/contextlib\.py$|^<frozen ")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3")
_PARTICULARS = re.compile(r"""https?://\S+|'[^']*'(?<!'\d\d\d)|"[^"]*"$|\(.*\)|\b(?![1-5]\d\d [A-Z])\d[\d.,]*""")
_HTTP_STATUS = re.compile(r"'([1-5]\d\d [^']*)'")


def failure_of(error: BaseException) -> Failure:
    """Describe an error as a Failure without a traceback.

    Errors share a cause if they have the same type and came through the same line of job code. Where a library raised
    them, their messages must also agree, apart from particulars such as numbers and URLs.
    """
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    name, message = type(error).__name__, _message(error)
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [place for place in frames if not _is_ours(place[0]) and not _LIBRARY.search(place[0])]
    raised_by_job = bool(own) and own[-1] == frames[-1]
    gist = "" if raised_by_job else _PARTICULARS.sub("", _HTTP_STATUS.sub(r"\1", message.partition("\n")[0]))
    return Failure(cause_of(name, own[-1:], gist), name, message)


def traceback_of(error: BaseException) -> str:
    """Format the error's traceback without Batchwright's frames. This is slow, so callers do it once for each cause."""
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [frame for frame in link.stack if not _is_ours(frame.filename)]
        link = link.__cause__ or link.__context__
    if not report.stack:
        return ""
    text = "".join(sanitize(part) for part in report.format())
    return text if len(text) <= bounds.TRACEBACK_CHARS else "…" + text[-bounds.TRACEBACK_CHARS :]


def traced_failure_of(error: BaseException) -> Failure:
    failure = failure_of(error)
    failure.traceback = traceback_of(error)
    return failure


def failure_at(caller: FrameType, message: str) -> Failure:
    """Return the Failure for a call of `ctx.fail`, whose cause is the calling line."""
    place = (caller.f_code.co_filename, caller.f_lineno)
    trace = f'  File "{place[0]}", line {place[1]}, in {caller.f_code.co_name}\n'
    return Failure(cause_of("RecordFailed", place), "RecordFailed", sanitize(message), printable(trace))


def cause_of(*traits: object) -> str:
    """Return a short hash of the traits, which identifies a group of like failures."""
    return sha256(ascii(traits).encode()).hexdigest()[:12]


def describe_briefly(error: BaseException) -> str:
    """Return the error's type and message, and the line of job code that it came from."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_ours(frame.filename)]
    own = [frame for frame in frames if not _LIBRARY.search(frame.filename)]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {_message(error)}{where}"


def _message(error: BaseException) -> str:
    try:
        return sanitize(str(error))
    except Exception:
        return "(its message cannot be shown, because its __str__ raises)"


def _is_ours(filename: str) -> bool:
    """Tell whether a frame in this file belongs to Batchwright or Python's own machinery, and so should be hidden."""
    is_batchwright = filename.startswith(_OURS) and not filename.startswith(f"{_OURS}/demo/")
    return is_batchwright or bool(_PYTHON_MACHINERY.search(filename))
