"""A real service for a test: in this process with a clock that the test sets, or in a process that it can kill."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
import httpx2
import msgspec
from anyio.from_thread import start_blocking_portal

from batchwright import Client
from batchwright.api.access import Access
from batchwright.api.server import advertised_url, listen, serving
from batchwright.app.ledgers import open_ledger_reader
from batchwright.app.startup import open_service
from batchwright.engine.state import NoOp
from batchwright.runtime.clock import Clock
from batchwright.settings import Settings
from batchwright_projections.verification import verify
from tests.support.programs import free_port

ROOT = Path(__file__).parents[2]
JOBS = str(Path(__file__).with_name("jobs.py"))
TOKEN = "token-of-the-tests"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("BATCHWRIGHT_")} | {
    "PYTHONPATH": str(ROOT),
    "TZ": "UTC",
}


class SetClock(Clock):
    """A clock that stands still until the test sets it."""

    def __init__(self, at):
        self.at, self.sleep = at, None

    def now(self):
        return self.at

    def until(self, moment, *, is_idle):
        self.sleep = anyio.move_on_after(0 if moment <= self.at else None)
        return self.sleep


class Reachable:
    """The base of both kinds of test service. It has clients for the service, and verifies the ledger on closing."""

    def __init__(self, folder, ledger):
        self.ledger = ledger
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = Client(self.url, TOKEN)
        self.http = httpx2.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, verify=False, timeout=60
        )

    def until(self, id, condition):
        """Wait until the job has the given status or meets the given condition, and return its view."""
        for job in self.client.watch(id):
            if condition(job) if callable(condition) else job.status == condition:
                return job
        raise AssertionError(f"{id} ended as {job.status}: {job.extended_status}")

    def run(self, job, params=None, **fields):
        return self.client.wait(self.client.submit(job, params, **fields).id, 120)

    def event_types(self, id):
        return [event.type for event in self.client.events(job=id)]

    def close(self):
        self.stop()
        self.client.close()
        self.http.close()
        assert verified(self.folder, self.ledger).problems == []


class Local(Reachable):
    """A service in the test's own process, whose workers are real processes. With `at`, the test sets its clock."""

    def __init__(self, folder, *, at=None, **settings):
        super().__init__(folder, settings.get("ledger"))
        self.clock = SetClock(datetime.fromisoformat(at).astimezone(UTC)) if at else Clock()
        self._settings, self._stack = {"jobs": [JOBS], "data_dir": str(folder), "stop_grace_s": 1}, ExitStack()
        try:
            self.start(**settings)
        except BaseException:
            self._stack.close()
            raise

    def start(self, *, db=None, **changes):
        self._settings |= changes | ({"databases": {"default": db.url}} if db else {})
        listener = self._stack.enter_context(listen("127.0.0.1", self.port))
        self.portal = self._stack.enter_context(start_blocking_portal(backend_options={"use_uvloop": True}))
        opened = open_service(
            settings := msgspec.convert(self._settings, Settings),
            url=advertised_url(settings, listener),
            clock=self.clock,
            around=partial(self._serving, listener),
        )
        self.service = self._stack.enter_context(self.portal.wrap_async_context_manager(opened))

    def _serving(self, listener, service):
        self.access = Access(service, TOKEN, "admin")
        return serving(service, listener, self.access)

    def stop(self):
        self._stack.close()

    def restart(self, **changes):
        self.stop()
        self.start(**changes)

    def set_clock(self, to):
        """Move the clock by a timedelta or to an ISO time, and wait until the scheduler has done what is then due."""
        self.clock.at = self.clock.at + to if isinstance(to, timedelta) else datetime.fromisoformat(to).astimezone(UTC)
        self.portal.call(self.service.execute, NoOp(), "test")


class PeakMemory(NamedTuple):
    service_mb: float
    largest_worker_mb: float


class Process(Reachable):
    """A service in a process of its own, which a test can signal or kill."""

    def __init__(self, folder, *, jobs=(JOBS,), db=None, prefix=(), **settings):
        super().__init__(folder, settings.get("ledger"))
        self._command = [
            *prefix,
            sys.executable,
            "-m",
            "batchwright",
            "serve",
            *map(str, jobs),
            "--port",
            str(self.port),
        ]
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= {"data_dir": folder, "token": TOKEN} | ({"db": db.url} if db else {})
        self._environment = ENVIRONMENT | {
            f"BATCHWRIGHT_{name.upper()}": str(value) for name, value in settings.items()
        }
        self.log = []
        self.start()

    def start(self):
        self._lines = queue.Queue()
        self.process = subprocess.Popen(self._command, env=self._environment, stderr=subprocess.PIPE, text=True)
        self._reader = threading.Thread(target=self._read, args=(self.process.stderr, self._lines))
        self._reader.start()
        self.wait_for_log("listening")

    def wait_for_log(self, event):
        while line := self._lines.get(timeout=60):
            if line.startswith("{") and (entry := json.loads(line))["event"] == event:
                return entry
        self.process.wait(60)
        raise AssertionError(f"The service ended without logging {event!r}:\n{''.join(self.log[-40:])}")

    def stop(self, number=signal.SIGTERM):
        if self.process.poll() is None:
            self.process.send_signal(number)
        code = self.process.wait(60)
        self._reader.join(60)  # The workers hold the pipe too, so its end shows that they have exited.
        assert not self._reader.is_alive()
        return code

    def crash_and_restart(self):
        self.stop(signal.SIGKILL)
        self.start()

    def workers(self):
        """Return the process ids of the workers, which are children of the service's fork server."""
        return [grandchild for child in _children(self.process.pid) for grandchild in _children(child)]

    def peak_memory_mb(self):
        """Return the peak memory of the service and that of its largest worker."""
        peaks = [_peak_mb(pid) for pid in (self.process.pid, *self.workers())]
        return PeakMemory(peaks[0], max(peaks[1:]))

    def _read(self, pipe, lines):
        with pipe:
            for line in pipe:
                self.log.append(line)
                lines.put(line)
        lines.put("")


def _children(pid):
    return [int(child) for child in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()]


def _peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def command(*args, cwd, env=None):
    """Run the `batchwright` command to its end, and capture its output."""
    return subprocess.run(
        [sys.executable, "-m", "batchwright", *map(str, args)],
        cwd=cwd,
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=150,
    )


def verified(folder, ledger=None, **options):
    """Verify the ledger, and return the result."""

    async def check():
        async with open_ledger_reader(Settings(data_dir=str(folder), ledger=ledger)) as store:
            return await verify(store, **options)

    return anyio.run(check)
