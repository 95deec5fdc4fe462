"""What runs on a Dask worker. All but `hold_thread` runs on its event loop."""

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

LEASE_S = 10  # without a word from the service for this long, the process is killed
POLL_S = 1

_IDLE_S = 60


class Bundle(Struct):
    """All that a worker process needs. Paths are as they are on the service's machine."""

    version: str
    setup: Setup
    folder: str  # the service's working directory


class _Process:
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
        self.idle_until: asyncio.TimerHandle | None = None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.kill()
        self.child.communicate()
        self.socket.close()


class _Lease:
    def __init__(self) -> None:
        self.ended, self.heard_at = threading.Event(), time.monotonic()
        self.process: _Process | None = None
        self.reading: asyncio.Task[bytes] | None = None
        self.kind = ""  # the digest of its bundle


_leases: dict[str, _Lease] = {}
_idle: dict[str, list[_Process]] = {}


def hold_thread(id: str, topic: str) -> None:
    """The Dask task."""
    worker = get_worker()
    lease = _leases[id] = _Lease()
    worker.log_event(topic, {"id": id, "address": worker.address})
    while not lease.ended.wait(POLL_S):
        if time.monotonic() - lease.heard_at > LEASE_S:
            worker.loop.add_callback(end, id, False)


async def begin(id: str, packed: bytes, dask_worker: Worker) -> None:
    lease = _leases[id]
    lease.kind = sha256(packed).hexdigest()[:16]
    while (idle := _idle.get(lease.kind)) and not lease.process:
        process = idle.pop()
        if process.idle_until:
            process.idle_until.cancel()
        if process.child.poll() is None:
            lease.process = process
        else:
            process.kill()
    if not lease.process:
        if (bundle := msgspec.msgpack.decode(packed, type=Bundle)).version != __version__:
            raise RuntimeError(f"it has Batchwright {__version__}, and the service {bundle.version}")
        lease.process = _Process(bundle, Path(dask_worker.local_directory, "batchwright", lease.kind))


async def send(id: str, data: bytes) -> None:
    if process := _heard(id).process:
        with suppress(OSError):  # `receive` finds out why
            await asyncio.get_running_loop().sock_sendall(process.socket, data)


async def receive(id: str) -> bytes | str | None:
    """Bytes from the process, or how it died, or None if it has said nothing for a while."""
    lease = _heard(id)
    assert lease.process is not None
    lease.reading = lease.reading or asyncio.create_task(_read(lease.process))
    if not (await asyncio.wait([lease.reading], timeout=POLL_S))[0]:
        return None
    data, lease.reading = lease.reading.result(), None
    if not data:
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(lease.process.child.wait, 1)
    return data or describe_exit(lease.process.child.returncode)


async def end(id: str, is_sound: bool) -> None:
    if (lease := _leases.pop(id, None)) is None:
        return
    if lease.reading:
        lease.reading.cancel()
        await asyncio.wait([lease.reading])
    if (process := lease.process) and is_sound:
        _idle.setdefault(lease.kind, []).append(process)
        process.idle_until = asyncio.get_running_loop().call_later(_IDLE_S, _retire, lease.kind, process)
    elif process:
        process.kill()
    lease.ended.set()


def _retire(kind: str, process: _Process) -> None:
    _idle[kind].remove(process)
    process.kill()


def _heard(id: str) -> _Lease:
    _leases[id].heard_at = time.monotonic()
    return _leases[id]


async def _read(process: _Process) -> bytes:
    try:
        return await asyncio.get_running_loop().sock_recv(process.socket, 2**20)
    except OSError:
        return b""
