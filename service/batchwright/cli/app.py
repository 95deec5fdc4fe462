"""The entry point of the command line: the list of commands, and the exit codes."""

import os
import sys
from io import TextIOWrapper
from typing import Any, Literal

from cyclopts import App, CycloptsError, Group

from batchwright import __version__
from batchwright.cli import admin, audit, changes, control, demo, inspect, results, run, schedule, serve, token
from batchwright.cli.terminal import print_error
from batchwright.refusal import Refusal
from batchwright_events.event import LedgerError

EXIT_REFUSED = 2
EXIT_INTERRUPTED = 130

app = App(
    name="batchwright",
    help="Run a Python class over millions of records in durable chunks. Try: batchwright demo",
    version=__version__,
)


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and flags.

    Example: source <(batchwright completion bash)
    """
    print(app.generate_completion(shell=shell))


_COMMANDS: dict[str, list[Any]] = {
    "Run jobs": [demo.demo, run.run, serve.serve, control.submit, schedule.app],
    "Look at jobs": [
        inspect.jobs,
        inspect.status,
        inspect.watch,
        inspect.requests,
        results.results,
        inspect.errors,
        changes.changes,
        inspect.history,
    ],
    "Steer jobs": [
        control.start,
        control.pause,
        control.resume,
        control.abort,
        control.retry,
        control.clone,
        changes.undo,
        control.correct,
        control.move,
        control.change,
    ],
    "Audit": [audit.report, audit.replay, audit.verify, audit.export],
    "Look after the service": [
        token.app,
        admin.backup,
        admin.restore,
        admin.prune,
        admin.rebuild,
        admin.migrate,
        completion,
    ],
}
for title, commands in _COMMANDS.items():
    group = Group.create_ordered(title)
    for position, command in enumerate(commands):
        if isinstance(command, App):
            command.group, command.sort_key = (group,), position
            app.command(command)
        else:
            app.command(command, group=group, sort_key=position)


def main() -> None:
    """Run the command in `sys.argv` and exit. An expected error is printed as one message, without a traceback."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = app(exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except (CycloptsError, Refusal, LedgerError) as refusal:
        code = EXIT_REFUSED
        print_error(str(refusal))
    except BrokenPipeError:  # The reader has gone, as `| head` does, which is not an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    except OSError as error:
        code = EXIT_REFUSED
        print_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    sys.exit(code)
