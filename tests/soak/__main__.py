"""A soak test that runs real processes under random faults, and then counts every write.

To run it: python -m tests.soak [faults] [seed]
"""

import itertools
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tests.support.databases import Database, Postgres
from tests.support.services import Process, verified

ROWS = 1_500
COLUMNS = ("stateful", "threaded", "requests", "callouts")


class Soak:
    def __init__(self, stack, seed):
        self.rng, self.chains = random.Random(seed), Counter()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="batchwright-soak-")))
        (disk := folder / "disk").mkdir()
        self.has_own_disk = not subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", disk], capture_output=True
        ).returncode
        if self.has_own_disk:
            stack.callback(subprocess.run, ["umount", disk], check=True)
        self.postgres = stack.enter_context(closing(Postgres(durable=True)))
        self.databases = {"sqlite": Database(folder / "data.sqlite"), "postgres": self.postgres.create_database()}
        for database in self.databases.values():
            database.with_items(ROWS).execute(
                *(f"ALTER TABLE item ADD {column} INTEGER DEFAULT 0" for column in COLUMNS),
                "CREATE TABLE total AS SELECT 0 AS seen, 0 AS queueables",
            )
        urls = {f"databases_{name}": database.url for name, database in self.databases.items()}
        jobs = [Path(__file__).with_name("jobs.py")]
        self.service = stack.enter_context(closing(Process(disk / "data", jobs=jobs, attempt_timeout_s=4, **urls)))

    def unfinished(self):
        stats = self.service.client.stats()
        return stats.jobs - sum(stats.outcomes.values())

    def keep_busy(self):
        """Submit a chain of jobs for each database that has none running, and let the jobs work for a moment."""
        for name in self.databases:
            jobs = itertools.islice(self.service.client.jobs(), 12)
            if not any(job.params["database"] == name and not job.outcome for job in jobs):
                self.service.client.submit("Chain", {"database": name})
                self.chains[name] += 1
        time.sleep(self.rng.uniform(0.05, 0.5))

    def signal_workers(self, number, *, all):
        workers = self.service.workers()
        for pid in workers if all else self.rng.sample(workers, min(2, len(workers))):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return workers

    def kill_service(self):
        self.service.crash_and_restart()

    def kill_workers(self):
        self.signal_workers(signal.SIGKILL, all=False)

    def kill_both(self):
        self.signal_workers(signal.SIGKILL, all=True)
        self.service.crash_and_restart()

    def freeze_workers(self):
        workers = self.signal_workers(signal.SIGSTOP, all=False)
        time.sleep(self.rng.choice([0.2, 0.2, 0.2, 4.5]))
        for pid in set(workers) & set(self.service.workers()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def freeze_service(self):
        self.service.process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(0.1, 1))
        self.service.process.send_signal(signal.SIGCONT)

    def terminate(self):
        assert self.service.stop() == 0
        self.service.start()

    def fill_disk(self):
        """Fill the service's disk for a moment or, if no small disk could be mounted, forbid it all writes."""
        if self.has_own_disk:
            with suppress(OSError), (filler := self.service.folder.with_name("filler")).open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**22))
            time.sleep(self.rng.uniform(0.3, 1.5))
            filler.unlink()
        else:
            usual = resource.prlimit(self.service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
            time.sleep(self.rng.uniform(0.3, 1))
            resource.prlimit(self.service.process.pid, resource.RLIMIT_FSIZE, usual)

    def restart_postgres(self):
        self.postgres.restart()

    def run(self, count):
        weights = {
            self.kill_service: 3,
            self.kill_workers: 8,
            self.kill_both: 2,
            self.freeze_workers: 2,
            self.freeze_service: 2,
            self.terminate: 1,
            self.fill_disk: 1,
            self.restart_postgres: 1,
        }
        faults = self.rng.choices(list(weights), list(weights.values()), k=count)
        for fault in faults:
            self.keep_busy()
            fault()
        retried = self.settle()
        self.check()
        client = self.service.client
        lost = sum(event.type == "attempt.lost" for event in client.events())
        unwritable = sum("ledger cannot be written" in line for line in self.service.log)
        print(f"{count} faults: {dict(Counter(fault.__name__ for fault in faults))}")
        print(f"{client.stats().jobs} jobs, {client.stats().succeeded:,} requests, {lost} attempts lost and settled")
        print(f"The ledger was unwritable {unwritable} times. {retried} requests were blamed for a fault, and retried.")
        print("No write was lost or doubled, and verify is clean.")

    def settle(self):
        """Wait for every job, retrying failed requests, and return how many were retried.

        A request fails if it is killed twice or frozen past its time-out. Its retry shows that it left no write behind.
        """
        client, retried = self.service.client, 0
        while self.unfinished() or list(client.jobs(outcome="Errors")) or list(client.jobs(outcome="Incomplete")):
            for job in client.jobs():
                if (job := client.wait(job.id, 300)).outcome != "Success":
                    retried += job.failed
                    client.resume(job.id, retry_failed=True)
        return retried

    def check(self):
        for name, database in self.databases.items():
            chains = self.chains[name]
            found = database.execute(f"SELECT DISTINCT {', '.join(COLUMNS)} FROM item")
            assert found == [(chains,) * len(COLUMNS)], (name, chains, found)
            assert database.execute("SELECT * FROM total") == [(chains * ROWS, chains)], name
        assert {job.counters["seen"] for job in self.service.client.jobs(job="Requests")} == {ROWS}
        assert self.service.client.stats().jobs == 5 * self.chains.total()
        assert verified(self.service.folder).problems == []


if __name__ == "__main__":
    faults = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    with ExitStack() as resources:
        Soak(resources, seed).run(faults)
