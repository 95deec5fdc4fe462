"""Where a worker process begins. The fork server imports this once, so each worker starts with it loaded."""

import fcntl
import gc
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

from batchwright.bounds import MB
from batchwright.worker.code import Registry
from batchwright.worker.link import Link
from batchwright.worker.output import PrintedLines
from batchwright.worker.protocol import Setup
from batchwright.worker.workplace import Workplace

with suppress(ImportError):
    import batchwright.databases.postgres  # noqa: F401


def main(connection: socket.socket, setup: Setup) -> None:
    os.setsid()  # a group of its own: Ctrl-C passes it by, and a kill takes its children too
    _die_with_service()
    os.register_at_fork(after_in_child=connection.close)
    connection.set_inheritable(False)
    connection.setblocking(True)
    with suppress(ValueError, OSError):  # not every system has this limit
        resource.setrlimit(resource.RLIMIT_DATA, (setup.memory_mb * MB, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    threading.stack_size(2 * MB)  # stacks count towards the limit, and there may be 200 lanes
    sys.dont_write_bytecode = True
    gc.freeze()  # what the fork server loaded stays shared, and is not searched for garbage again
    link = Link(connection)
    os.dup2(2, 1)  # the service's standard output is for results
    sys.stdout, sys.stderr = PrintedLines(link, "stdout"), PrintedLines(link, "stderr")
    Workplace(link, setup, Registry.load(setup.sources, setup.hooks)).serve()
    os.killpg(0, signal.SIGKILL)


def _die_with_service() -> None:
    service = multiprocessing.parent_process()
    assert service is not None
    if sys.platform == "linux":  # the kernel sends the signal when the pipe closes, even to a frozen worker
        fcntl.fcntl(service.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(service.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(service.sentinel, fcntl.F_SETFL, os.O_ASYNC)
        return

    def watch() -> None:
        service.join()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
