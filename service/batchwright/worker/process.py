"""The entry point of a worker process."""

import atexit
import fcntl
import gc
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

import msgspec

from batchwright.bounds import MB
from batchwright.databases.orm import hooks
from batchwright.protocol.messages import Setup
from batchwright.worker import own_connections
from batchwright.worker.code import Registry
from batchwright.worker.link import Link, ServiceGone
from batchwright.worker.output import PrintedLines
from batchwright.worker.runtime import WorkerRuntime

_LOADING_S = 60


def main(connection: socket.socket, setup: Setup, lifeline: int) -> None:
    """Set the process up as a worker, and carry out the service's orders until it goes away.

    `lifeline` is a pipe that closes when the process that started this one ends.
    """
    atexit._clear()  # What was registered so far is the fork server's.
    os.setsid()  # In its own process group, the worker misses Ctrl-C, and a kill takes its children too.
    _die_with(lifeline)
    os.register_at_fork(after_in_child=connection.close)
    connection.set_inheritable(False)
    connection.setblocking(True)
    with suppress(ValueError, OSError):  # Not every system has this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (setup.memory_mb * MB, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    threading.stack_size(2 * MB)  # Stacks count towards the memory limit, and there may be 200 worker threads.
    sys.dont_write_bytecode = True
    gc.set_threshold(10_000)  # Reference counting frees a chunk's records, so frequent collections are wasted.
    hooks.owns_process = True
    link = Link(connection)
    os.dup2(2, 1)  # The service's standard output is reserved for results.
    sys.stdout, sys.stderr = PrintedLines(link, "stdout"), PrintedLines(link, "stderr")
    own_connections.install_in_worker_process()
    with suppress(ServiceGone):
        with link.waiting(_LOADING_S):
            registry = Registry.load(setup)
        gc.freeze()  # An application's modules last as long as the worker, so collections need not visit them.
        WorkerRuntime(link, setup, registry).serve()
    sys.stdout = sys.stderr = sys.__stderr__  # The link has closed, and a print to it would end an exporter.
    atexit._run_exitfuncs()  # Exporters of traces and errors send what they have gathered now.
    os.killpg(0, signal.SIGKILL)


def _die_with(lifeline: int) -> None:
    """Arrange for this process and its children to be killed when the `lifeline` pipe closes."""
    if sys.platform == "linux":  # The kernel sends the signal when the pipe closes, even to a frozen worker.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        return

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


# A cluster has no fork server, so it runs this module and sends the setup on standard input.
if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.readline(), type=Setup)
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main(socket.socket(fileno=int(sys.argv[1])), given, pipe)
