"""Results go to standard output, and all else to standard error. Users' text is never markup or a control code."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, width=None if sys.stdout.isatty() else 10_000)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def text(value: Any, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, datetime):
        value = value.astimezone().isoformat(" ", "seconds").replace("+00:00", "Z")
    elif isinstance(value, dict | list):
        value = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return Text(_CONTROLS.sub(lambda control: ascii(control[0])[1:-1], "" if value is None else str(value)), style)


def say(message: str) -> None:
    err.print(text(message))


def complain(message: str) -> None:
    err.print(Text("error: ", "bold red") + text(message))


def print_json(value: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")  # UTF-8 in any locale


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A heading that ends in a space is that of a column of numbers."""
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for heading in header:
        table.add_column(heading.strip(), justify="right" if heading.endswith(" ") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    for line in out.render_lines(table, pad=False):
        (whole := Text.assemble(*((segment.text, segment.style or "") for segment in line))).rstrip()
        out.print(whole)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    return f"{hours} h {minutes % 60} min" if hours else f"{minutes} min {int(seconds % 60)} s"


@contextmanager
def progress_of(task: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal. Elsewhere, a line now and then if it takes long."""
    said_at = time.monotonic()
    with Progress(console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal) as bar:
        id = bar.add_task(task, total=total)

        def advance(done: int) -> None:
            nonlocal said_at
            if time.monotonic() - said_at > (0.1 if err.is_terminal else 10):
                said_at = time.monotonic()
                bar.update(id, completed=done) if err.is_terminal else say(f"{task}: {done / max(total, done):.0%}")

        yield advance
