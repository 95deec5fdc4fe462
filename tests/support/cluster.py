"""A real Dask scheduler and workers, on loopback."""

import subprocess
import sys
import threading
from pathlib import Path

from tests.support.programs import free_port
from tests.support.services import ENVIRONMENT

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder, workers):
        self._folder, port = Path(folder), free_port()
        self.address, self.workers = f"tcp://127.0.0.1:{port}", []
        self._scheduler = self._start("scheduler", "--port", str(port))
        self.add_workers(workers)

    def add_workers(self, count, **environment):
        options = ["--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--local-directory", self._folder / "dask"]
        started = [self._start("worker", self.address, *options, **environment) for _ in range(count)]
        self.workers += started
        for worker in started:
            assert worker.is_registered.wait(90)

    def close(self):
        for process in (*self.workers, self._scheduler):
            process.kill()
            process.wait()
            process.reader.join()

    def _start(self, *args, **environment):
        command = [Path(sys.executable).with_name("dask"), *args, *_LOOPBACK]
        process = subprocess.Popen(
            command, env=ENVIRONMENT | environment, cwd=self._folder, stderr=subprocess.PIPE, text=True
        )
        process.is_registered = threading.Event()
        process.reader = threading.Thread(target=_watch_for_registration, args=(process,))
        process.reader.start()
        return process


def _watch_for_registration(process):
    with process.stderr:
        for line in process.stderr:
            if "Registered to" in line:
                process.is_registered.set()
