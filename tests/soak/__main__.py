"""A soak test that runs real processes under random faults, and counts every write, call and webhook.

To run it: python -m tests.soak [faults] [seed]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.soak.faults import ATTEMPT_TIMEOUT_S, Faults
from tests.soak.lanes import Lane
from tests.soak.outside import PaidApi, Pooler, Receiver
from tests.support.databases import Database, Postgres
from tests.support.services import Process, verified

# Every new worker imports all of its service's jobs. ORMs are slow to import, so they get a service of their own.
ORM_SHARE = 0.15
STUCK_AFTER_S = 120


class Soak:
    """One service with a lane on each of SQLite, PostgreSQL and PgBouncer."""

    def __init__(self, stack, postgres, rng, jobs):
        self.postgres, self.rng = postgres, rng
        self.faults, self.judged, self.figures = Counter(), Counter(), Counter()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="batchwright-soak-")))
        (disk := self.folder / "disk").mkdir()
        self.has_own_disk = not subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", disk], capture_output=True
        ).returncode
        if self.has_own_disk:
            stack.callback(subprocess.run, ["umount", disk], check=True)
        self.api, self.receiver = stack.enter_context(closing(PaidApi())), stack.enter_context(closing(Receiver()))
        self.webhooks = json.dumps([{"url": self.receiver.url}])
        self.databases = {name: postgres.create_database(name) for name in ("direct", "pooled")}
        self.databases["sqlite"] = Database(self.folder / "data.sqlite")
        self.databases["sqlite"].execute("VACUUM")
        pooler = stack.enter_context(closing(Pooler(postgres)))
        urls = {name: database.url for name, database in self.databases.items()}
        urls["pooled"] = pooler.before(self.databases["pooled"]).url
        service = Process(
            disk / "data",
            jobs=[Path(__file__).with_name(jobs)],
            prefix=["env", f"SOAK_DATABASES={json.dumps(urls)}"],
            attempt_timeout_s=ATTEMPT_TIMEOUT_S,
            webhooks=self.webhooks,
            **{f"databases_{name}": url for name, url in urls.items()},
        )
        self.service = stack.enter_context(closing(service))

    def run(self, count, scenarios):
        lanes = [
            Lane(self, name, database, (scenarios * 3)[place : place + len(scenarios)])
            for place, (name, database) in enumerate(self.databases.items())
        ]
        faults = Faults(self, lanes)
        for name in faults.draw(count):
            self._let_work(lanes)
            faults.inject(name)
            self.faults[name] += 1
            if self.faults.total() % 100 == 0:
                print(f"{self.faults.total()} of {count} faults, {self.judged.total()} scenarios judged", flush=True)
        deadline = time.monotonic() + STUCK_AFTER_S
        while sum(lane.advance(is_closing=True) for lane in lanes):
            assert time.monotonic() < deadline, self._views(lanes)
            time.sleep(0.1)
        self.receiver.check()
        assert self.api.most_at_once <= 4
        assert verified(self.service.folder).problems == []
        faults.prune_all()
        for lane in lanes:
            lane.check_added()  # Nothing has been written late.
        self.figures["webhooks"] = len(self.receiver.expected)
        self.figures["most calls at once from a worker"] = self.api.most_at_once
        self.figures["times the ledger was unwritable"] = sum("cannot be written" in line for line in self.service.log)

    def _let_work(self, lanes):
        """Wait until an attempt has ended and a moment more, so that the next fault meets work in flight."""
        client, deadline = self.service.client, time.monotonic() + STUCK_AFTER_S
        position = client.head().position
        while True:
            for lane in lanes:
                lane.advance()
            if any(event.type.endswith(("requests_ended", "step_ended")) for event in client.events(after=position)):
                break
            assert time.monotonic() < deadline, self._views(lanes)
            time.sleep(0.04)
        time.sleep(self.rng.uniform(0, 0.15))

    def _views(self, lanes):
        return [self.service.client.job(lane.job) for lane in lanes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=int, nargs="?", default=500)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    arguments = parser.parse_args()
    rng, began, with_orms = random.Random(arguments.seed), time.monotonic(), round(arguments.faults * ORM_SHARE)
    parts = [
        ("orm_jobs.py", with_orms, ["sqlalchemy", "django"]),
        ("jobs.py", arguments.faults - with_orms, ["chain", "undo", "pay"]),
    ]
    faults, judged, figures = Counter(), Counter(), Counter()
    with closing(Postgres(durable=True)) as postgres:
        for jobs, count, scenarios in parts:
            with ExitStack() as stack:
                soak = Soak(stack, postgres, rng, jobs)
                try:
                    soak.run(count, scenarios)
                except BaseException:
                    print(f"The service's last lines:\n{''.join(soak.service.log[-30:])}", file=sys.stderr)
                    raise
            faults, judged, figures = faults + soak.faults, judged + soak.judged, figures + soak.figures
    print(f"{faults.total():,} faults in {time.monotonic() - began:,.0f} seconds")
    for title, counts in {"Faults": faults, "Scenarios judged": judged, "Figures": figures}.items():
        print(title, *(f"{count:>11,}  {name}" for name, count in counts.items()), sep="\n")
    print("No write was lost or doubled, every undo and budget held, every webhook arrived, and verify is clean.")


if __name__ == "__main__":
    main()
