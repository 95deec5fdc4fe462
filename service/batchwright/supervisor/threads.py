"""Workers that are threads of the calling process, for job classes that only this process has."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing

from anyio.abc import UNIXSocketStream

from batchwright.authoring.jobs import Job
from batchwright.protocol.messages import Setup
from batchwright.supervisor.processes import Worker
from batchwright.worker.code import Registry
from batchwright.worker.link import Link
from batchwright.worker.runtime import WorkerRuntime


class ThreadWorker(Worker):
    """A worker that runs in a thread of the calling process."""

    @classmethod
    async def start(cls, registry: Registry, setup: Setup) -> "ThreadWorker":
        ours, theirs = socket.socketpair()
        threading.Thread(target=_serve_orders, args=(theirs, setup, registry), daemon=True).start()
        return cls(await UNIXSocketStream.from_socket(ours))

    async def cause_of_death(self) -> str:
        return "ended"


def _serve_orders(connection: socket.socket, setup: Setup, registry: Registry) -> None:
    with connection, closing(WorkerRuntime(Link(connection), setup, registry)) as runtime:
        runtime.serve()


def descendants(cls: type[Job]) -> Iterator[type[Job]]:
    """Yield every subclass that has been imported, since a job may chain any of them."""
    for child in cls.__subclasses__():
        yield child
        yield from descendants(child)
