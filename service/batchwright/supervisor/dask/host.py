"""The functions that run on a Dask worker. All but `hold_thread` run on that worker's event loop."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from distributed import Worker, get_worker
from msgspec import Struct

from batchwright import __version__
from batchwright.protocol.messages import Setup
from batchwright.supervisor.processes import describe_exit

LEASE_S = 10  # A worker process is killed if the service has been silent for this long.
POLL_S = 1

_IDLE_S = 60


class Bundle(Struct):
    """Everything that a worker process needs.

    `folder` is the service's working directory. All paths are as they are on the service's machine.
    """

    version: str
    setup: Setup
    folder: str


class _Process:
    """A worker process that runs on a copy of the service's job files, written under `root`."""

    def __init__(self, bundle: Bundle, root: Path) -> None:
        setup, code = bundle.setup, bundle.setup.code
        assert code is not None
        for path, data in code.files.items():
            (copy := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                copy.write_bytes(data)
        (folder := root / bundle.folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
        code.files = {f"{root}{path}": data for path, data in code.files.items()}
        code.modules = {name: f"{root}{path}" for name, path in code.modules.items()}
        code.sources = {f"{root}{source}": f"{root}{path}" for source, path in code.sources.items()}
        setup.sources = [f"{root}{source}" if source.startswith("/") else source for source in setup.sources]
        setup.hooks = f"{root}{setup.hooks}" if (setup.hooks or "").startswith("/") else setup.hooks
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        with theirs:
            command = [sys.executable, "-P", "-m", "batchwright.worker.process", str(theirs.fileno())]
            self.child = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], cwd=folder)
        assert self.child.stdin is not None
        self.child.stdin.write(msgspec.json.encode(setup) + b"\n")
        self.child.stdin.flush()
        self.idle_timer: asyncio.TimerHandle | None = None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.kill()
        self.child.communicate()
        self.socket.close()


class _Lease:
    """One attempt's hold on a Dask thread and a worker process. It expires if the service falls silent."""

    def __init__(self) -> None:
        self.ended, self.heard_at = threading.Event(), time.monotonic()
        self.process: _Process | None = None
        self.reading: asyncio.Task[bytes] | None = None
        self.bundle_digest = ""  # An idle process is reused only for a bundle with the same digest.


_leases: dict[str, _Lease] = {}
_idle_by_digest: dict[str, list[_Process]] = {}


def hold_thread(id: str, topic: str) -> None:
    """Report which Dask worker this task is on, and occupy one of its threads until the lease ends."""
    worker = get_worker()
    lease = _leases[id] = _Lease()
    worker.log_event(topic, {"id": id, "address": worker.address})
    while not lease.ended.wait(POLL_S):
        if time.monotonic() - lease.heard_at > LEASE_S:
            worker.loop.add_callback(end, id, False)


async def begin(id: str, packed: bytes, dask_worker: Worker) -> None:
    """Give the lease a worker process: an idle one with the same bundle, or else a new one."""
    lease = _leases[id]
    lease.bundle_digest = sha256(packed).hexdigest()[:16]
    while (idle := _idle_by_digest.get(lease.bundle_digest)) and not lease.process:
        process = idle.pop()
        if process.idle_timer:
            process.idle_timer.cancel()
        if process.child.poll() is None:
            lease.process = process
        else:
            process.kill()
    if not lease.process:
        if (bundle := msgspec.msgpack.decode(packed, type=Bundle)).version != __version__:
            raise RuntimeError(f"it has Batchwright {__version__}, and the service {bundle.version}")
        lease.process = _Process(bundle, Path(dask_worker.local_directory, "batchwright", lease.bundle_digest))


async def send(id: str, data: bytes) -> None:
    if process := _renew_lease(id).process:
        with suppress(OSError):  # The next `receive` reports why the connection broke.
            await asyncio.get_running_loop().sock_sendall(process.socket, data)


async def receive(id: str) -> bytes | str | None:
    """Return bytes from the process, a text that says how it died, or None if it was silent for `POLL_S`."""
    lease = _renew_lease(id)
    assert lease.process is not None
    lease.reading = lease.reading or asyncio.create_task(_read(lease.process))
    if not (await asyncio.wait([lease.reading], timeout=POLL_S))[0]:
        return None
    data, lease.reading = lease.reading.result(), None
    if not data:
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(lease.process.child.wait, 1)
    return data or describe_exit(lease.process.child.returncode)


async def end(id: str, is_reusable: bool) -> None:
    """End the lease. Keep its process for a while if it is reusable, or else kill it."""
    if (lease := _leases.pop(id, None)) is None:
        return
    if lease.reading:
        lease.reading.cancel()
        await asyncio.wait([lease.reading])
    if (process := lease.process) and is_reusable:
        _idle_by_digest.setdefault(lease.bundle_digest, []).append(process)
        process.idle_timer = asyncio.get_running_loop().call_later(_IDLE_S, _retire, lease.bundle_digest, process)
    elif process:
        process.kill()
    lease.ended.set()


def _retire(bundle_digest: str, process: _Process) -> None:
    _idle_by_digest[bundle_digest].remove(process)
    process.kill()


def _renew_lease(id: str) -> _Lease:
    _leases[id].heard_at = time.monotonic()
    return _leases[id]


async def _read(process: _Process) -> bytes:
    try:
        return await asyncio.get_running_loop().sock_recv(process.socket, 2**20)
    except OSError:
        return b""
