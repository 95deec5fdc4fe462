"""The faults, and the backups and prunings that go on during them."""

import os
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from batchwright.refusal import Unavailable
from tests.support.services import command

ATTEMPT_TIMEOUT_S = 4
WEIGHTS = {
    "kill_workers": 40,
    "kill_service": 12,
    "kill_both": 7,
    "freeze_workers": 10,
    "freeze_service": 10,
    "terminate": 5,
    "fill_disk": 5,
    "restart_postgres": 5,
    "cut_connections": 5,
    "restore": 1,
}


class Faults:
    def __init__(self, soak, lanes):
        self._soak, self._lanes, self._service, self._rng = soak, lanes, soak.service, soak.rng

    def draw(self, count):
        """Return the names of `count` faults. Every kind is among them, if there is room."""
        names = [*WEIGHTS, *self._rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count)][:count]
        return self._rng.sample(names, count)

    def inject(self, name):
        chore = self._rng.choices([None, self.prune, self.back_up], [80, 16, 4])[0]
        with ThreadPoolExecutor(1) as beside:
            if running := chore and name != "restore" and beside.submit(chore):
                time.sleep(self._rng.uniform(0, 0.03 if chore == self.prune else 0.6))
            getattr(self, name)()
        if running:
            running.result()

    def prune(self):
        """Prune the jobs that have been judged. The margin is for a call that has to wait out a restart."""
        age = datetime.now(UTC) - min(lane.began_at for lane in self._lanes) + timedelta(seconds=10)
        with suppress(Unavailable):
            self._note_pruning(self._service.client.prune(older_than_days=age / timedelta(days=1)))

    def prune_all(self):
        self._note_pruning(self._service.client.prune(older_than_days=0))

    def back_up(self):
        """Take a backup of the running service, which the command also verifies, and return its path."""
        (path := self._soak.folder / "backup.ledger").unlink(missing_ok=True)
        self._command("backup", path)
        self._soak.figures["backups verified"] += 1
        return path

    def restore(self):
        """Lose the data folder a moment after a backup, and go on from that backup."""
        began_at, backup = datetime.now(UTC), self.back_up()
        self._service.stop(signal.SIGKILL)
        self._soak.receiver.lost_spans.append((began_at, datetime.now(UTC)))
        shutil.rmtree(self._service.folder)
        self._command("restore", backup)
        self._service.start()
        for lane in self._lanes:
            lane.restores += 1

    def kill_service(self):
        self._service.crash_and_restart()

    def kill_workers(self):
        self._signal_workers(signal.SIGKILL, all=False)

    def kill_both(self):
        self._signal_workers(signal.SIGKILL, all=True)
        self._service.crash_and_restart()

    def freeze_workers(self):
        workers = self._signal_workers(signal.SIGSTOP, all=False)
        time.sleep(ATTEMPT_TIMEOUT_S + 0.5 if self._rng.random() < 0.15 else 0.2)
        for pid in set(workers) & set(self._service.workers()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def freeze_service(self):
        self._service.process.send_signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(0.1, 0.6))
        self._service.process.send_signal(signal.SIGCONT)

    def terminate(self):
        assert self._service.stop() == 0
        self._service.start()

    def fill_disk(self):
        """Fill the service's disk for a moment or, if no small disk could be mounted, forbid it all writes."""
        service = self._service
        if self._soak.has_own_disk:
            with suppress(OSError), (filler := service.folder.with_name("filler")).open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**22))
            time.sleep(self._rng.uniform(0.3, 1.2))
            filler.unlink()
        else:
            usual = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
            time.sleep(self._rng.uniform(0.3, 1))
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, usual)

    def restart_postgres(self):
        self._soak.postgres.restart()

    def cut_connections(self):
        self._soak.postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname IN ('direct', 'pooled')"
        )

    def _signal_workers(self, number, *, all):
        workers = self._service.workers()
        for pid in workers if all else self._rng.sample(workers, min(2, len(workers))):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return workers

    def _note_pruning(self, pruned):
        self._soak.figures.update({"jobs pruned": pruned.jobs, "cuts of the log": pruned.cut is not None})

    def _command(self, *args):
        settings = {"BATCHWRIGHT_WEBHOOKS": self._soak.webhooks}
        done = command(*args, "--data-dir", self._service.folder, cwd=self._soak.folder, env=settings)
        assert done.returncode == 0, (args, done.stdout, done.stderr)
