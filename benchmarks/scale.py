"""How time, memory and disk grow with the size of a job, and with the number of jobs."""

import statistics
import subprocess
import sys
import time
from contextlib import closing

import anyio

from batchwright.engine.commands.submissions import Submit
from batchwright.logs import configure_logs
from benchmarks.measuring import JOBS, cpu_s, rate, scratch, service, spread, timed
from tests.support.databases import Database, Postgres
from tests.support.services import Local, Process, verified


def _get_ms(running, path, items=None):
    def get():
        answer = running.http.get(path).raise_for_status().json()
        assert items is None or len(answer["items"]) == items

    return statistics.median(timed(get) for _ in range(7)) * 1000


def _report(title, rounds):
    print(f"{title} (median and range of {len(rounds)})")
    for name in rounds[0]:
        print(f"  {name:<46}{spread([figures[name] for figures in rounds])}", flush=True)


def _ledger_bytes(running):
    """All of it, and its payloads."""
    ledger = Database(running.folder / "ledger.sqlite")
    size = ledger.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return size, ledger.value("SELECT sum(length(data)) FROM payloads")


def requests():
    rounds = [{count: _one_job(count) for count in (10_000, 1_000_000, 10_000_000)} for _ in range(3)]
    for count in rounds[0]:
        _report(f"{count:,} requests, a few of which fail", [figures[count] for figures in rounds])


def fifty_million():
    _report("50,000,000 requests, a few of which fail", [_one_job(50_000_000)])


def _one_job(count):
    with service() as running:
        client, began = running.client, time.perf_counter()
        job = client.wait(client.submit("RarelyFails", {"count": count}).id)
        seconds, (size, inputs), memory = time.perf_counter() - began, _ledger_bytes(running), running.peak_memory_mb()
        failing = len({*range(0, count, count // 200), *range(count - 10_000, count, 50)})
        assert (job.succeeded, job.failed) == (count - failing, failing)
        failed = f"/v1/jobs/{job.id}/requests?status=Failed"
        return {
            "time, s": seconds,
            "peak memory of the service, MB": memory[0],
            "peak memory of a worker, MB": memory[1],
            "ledger, MB": size / 1e6,
            "bytes a request beyond its input": (size - inputs) / count,
            "100 failed requests, 50 apart, ms": _get_ms(running, f"{failed}&after={count - 10_000}", 100),
            "100 failed, spread over half the job, ms": _get_ms(running, failed, 100),
            "one request by number, ms": _get_ms(running, f"/v1/jobs/{job.id}/requests/{count // 2}"),
            "the job as_of its end, s": timed(client.job, job.id, as_of=job.position),
            "verify, s": timed(_verify, running.folder),
        }


def _verify(folder):
    assert verified(folder).problems == []


def query():
    """On SQLite with its own ledger, and then with the rows and the ledger in PostgreSQL."""
    with scratch() as folder, closing(Postgres(durable=True)) as server:
        for count in (100_000, 2_000_000):
            with service(db=Database(folder / f"{count}.sqlite").with_items(count)) as running:
                _update_items(running, f"{count:,} SQLite rows")
                print(f"  ledger {_ledger_bytes(running)[0] / count:.1f} bytes a request in all")
        for count in (100_000, 2_000_000):
            with service(db=server.create_database().with_items(count), ledger=server.create_database().url) as running:
                _update_items(running, f"{count:,} PostgreSQL rows")


def _update_items(running, title):
    speed, memory = rate(running, "MarkDone", avoid_requests=True), running.peak_memory_mb()
    where = ["--data-dir", running.folder, *(["--ledger", running.ledger] if running.ledger else [])]
    with scratch() as folder, (folder / "export").open("wb") as file:
        exporting = _peak_mb("export", *where, stdout=file)
        replaying = _peak_mb("replay", 2, "--request", 1, "--file", file.name, stdout=subprocess.DEVNULL)
    print(f"{title}, avoid_requests: {speed:,.0f} a second")
    print(f"  peak memory {memory[0]:.0f} MB in the service, {memory[1]:.0f} MB in a worker")
    print(f"  peak memory {exporting:.0f} MB to export, {replaying:.0f} MB to replay the export", flush=True)


def _peak_mb(*args, stdout):
    """The command says it itself, since the kernel's figure for a child starts from its parent's."""
    tell = "lambda: print(open('/proc/self/status').read(), file=sys.stderr)"
    script = f"import atexit, sys; from batchwright.cli.app import main; atexit.register({tell}); main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, args)], stdout=stdout, stderr=subprocess.PIPE, check=True
    )
    return int(done.stderr.partition(b"VmHWM:")[2].split()[0]) / 1024


def jobs():
    configure_logs("warning")
    for count in (100, 100_000):
        with scratch() as folder:
            with closing(Local(folder, jobs=list(map(str, JOBS)))) as filler:
                filler.portal.call(_fill, filler.service, count)
            _report(f"{count:,} ended jobs", [_start_on(folder, count) for _ in range(3)])


def _start_on(folder, count):
    began = time.perf_counter()
    running = Process(folder, jobs=JOBS)
    try:
        figures = {
            "start-up, s": time.perf_counter() - began,
            "a page of 100 jobs, ms": _get_ms(running, "/v1/jobs", 100),
            "the same with two filters, ms": _get_ms(running, "/v1/jobs?outcome=Success&job=Stamp", 100),
            "statistics, ms": _get_ms(running, "/v1/stats"),
        }
        assert running.client.stats().outcomes["Success"] == count
        before = cpu_s(running)
        time.sleep(5)
        return figures | {"CPU in 5 idle seconds, s": cpu_s(running) - before}
    finally:
        running.stop()


async def _fill(service, count):
    new = await service.intake.review(b'{"job": "Stamp", "requests": []}', "benchmark")
    for _ in range(0, count, 50):
        async with anyio.create_task_group() as submissions:
            for _ in range(50):
                submissions.start_soon(service.execute, Submit(new, "benchmark"), "benchmark")
