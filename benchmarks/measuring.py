"""Running the sides of a comparison in turn, and reporting medians with their spread."""

import os
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.services import ROOT, Process

ROUNDS = int(os.environ.get("ROUNDS", "3"))
JOBS = [ROOT / "benchmarks/jobs.py", ROOT / "examples/account_tiers.py"]


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="batchwright-bench-") as folder:
        yield Path(folder)


@contextmanager
def service(**settings):
    """A real service with its default durability, warmed by one small job."""
    with scratch() as folder, closing(Process(folder / "data", jobs=JOBS, **settings)) as running:
        running.run("Empty", {"count": 2_000}, threads=2)
        yield running


def rate(running, job, params=None, **fields):
    """Requests a second, from submission until every outcome is durable."""
    return rate_of(running, lambda: running.client.submit(job, params, **fields))


def rate_of(running, submit):
    began = time.perf_counter()
    view = running.client.wait(submit().id)
    seconds = time.perf_counter() - began
    if view.outcome != "Success":
        raise RuntimeError(f"{view.job} ended as {view.outcome}: {view.extended_status}")
    return view.requests / seconds


def compare(title, sides, *, unit="a second", rounds=ROUNDS):
    """`sides` maps names to functions that each measure once. The first is ours."""
    figures = {name: [] for name in sides}
    for _ in range(rounds):
        for name, measure in sides.items():
            figures[name].append(measure())
    ours = statistics.median(next(iter(figures.values())))
    print(f"{title} ({unit}; median and range of {rounds})")
    for place, (name, values) in enumerate(figures.items()):
        ratio = f"  first ÷ this = {ours / statistics.median(values):.2f}" if place else ""
        print(f"  {name:<46}{spread(values)}{ratio}", flush=True)


def spread(values):
    return f"{_number(statistics.median(values))} ({_number(min(values))} to {_number(max(values))})"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def timed(function, *args, **more):
    began = time.perf_counter()
    function(*args, **more)
    return time.perf_counter() - began


def cpu_s(running):
    stats = (Path(f"/proc/{pid}/stat").read_text().split() for pid in (running.process.pid, *running.workers()))
    return sum(int(fields[13]) + int(fields[14]) for fields in stats) / os.sysconf("SC_CLK_TCK")
