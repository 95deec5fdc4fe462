"""Prints results to standard output, and everything else to standard error.

Text from users is never interpreted as markup or as terminal control codes.
"""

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

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, width=None if sys.stdout.isatty() else 10_000)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def text(value: Any, style: str = "") -> Text:
    """Return a value as text that is safe to print, with control characters escaped."""
    if isinstance(value, Text):
        return value
    if isinstance(value, datetime):
        value = value.astimezone().isoformat(" ", "seconds").replace("+00:00", "Z")
    elif isinstance(value, dict | list):
        value = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return Text(
        _CONTROL_CHARACTERS.sub(lambda control: ascii(control[0])[1:-1], "" if value is None else str(value)), style
    )


def say(message: str) -> None:
    """Print a message to standard error."""
    err.print(text(message))


def print_error(message: str) -> None:
    err.print(Text("error: ", "bold red") + text(message))


def print_json(value: Any) -> None:
    sys.stdout.flush()
    # Writing bytes keeps the output UTF-8 in any locale.
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table without borders. A heading that ends in a space aligns its column to the right."""
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for heading in header:
        table.add_column(heading.strip(), justify="right" if heading.endswith(" ") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    for line in out.render_lines(table, pad=False):
        joined = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        joined.rstrip()
        out.print(joined)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    return f"{hours} h {minutes % 60} min" if hours else f"{minutes} min {int(seconds % 60)} s"


@contextmanager
def show_progress(task: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports how much of `total` is done.

    Progress is shown as a bar on a terminal, and as a line every ten seconds elsewhere.
    """
    shown_at = time.monotonic()
    with Progress(console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal) as bar:
        id = bar.add_task(task, total=total)

        def advance(done: int) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at > (0.1 if err.is_terminal else 10):
                shown_at = time.monotonic()
                if err.is_terminal:
                    bar.update(id, completed=done)
                else:
                    say(f"{task}: {done / max(total, done):.0%}")

        yield advance
