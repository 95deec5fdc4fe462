"""How time, memory and disk grow with the size of a job, and with the number of jobs."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import anyio

from batchwright.engine.submitting import Submit
from batchwright.logs import configure_logs
from benchmarks.measuring import JOBS, rate, scratch, service, timed
from tests.support.databases import Database, Postgres
from tests.support.services import Local, Process, verified


def _ms(function, *args, **more):
    return f"{statistics.median(timed(function, *args, **more) for _ in range(7)) * 1000:.1f} ms"


def _ledger_bytes(running):
    """All of it, and its payloads."""
    ledger = Database(running.folder / "ledger.sqlite")
    size = ledger.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return size, ledger.value("SELECT sum(length(data)) FROM payloads")


def requests(counts=(10_000, 1_000_000, 10_000_000)):
    for count in counts:
        with service() as running:
            client = running.client
            seconds = timed(client.wait, id := client.submit("RarelyFails", {"count": count}).id)
            job, (size, inputs), memory = client.job(id), _ledger_bytes(running), running.peak_memory_mb()
            assert (job.pending, job.failed) == (0, 200)
            print(f"{count:,} requests, 200 of which fail: {seconds:.1f} s")
            print(f"  peak memory {memory[0]:.0f} MB in the service, {memory[1]:.0f} MB in a worker")
            print(f"  ledger {size / 1e6:,.1f} MB, {(size - inputs) / count:.1f} bytes a request beyond its input")
            failed = _ms(running.http.get, f"/v1/jobs/{id}/requests?status=Failed&limit=100")
            print(f"  100 failed requests {failed}; one by number {_ms(client.request, id, count // 2)}")
            past, checked = timed(client.job, id, as_of=job.position), timed(verified, running.folder)
            print(f"  the job as_of its end {past:.2f} s; verify {checked:.1f} s", flush=True)


def fifty_million():
    requests([50_000_000])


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
            began = time.perf_counter()
            with closing(Process(folder, jobs=JOBS)) as running:
                started, get = time.perf_counter() - began, running.http.get
                lists = ", ".join(_ms(get, f"/v1/jobs{query}") for query in ("", "?outcome=Errors&job=Stamp"))
                print(
                    f"{count:,} ended jobs: start-up {started:.2f} s; lists {lists}; statistics {_ms(get, '/v1/stats')}"
                )
                before = _cpu_s(running)
                time.sleep(10)
                print(f"  CPU while idle for 10 s: {_cpu_s(running) - before:.2f} s", flush=True)


async def _fill(service, count):
    new = await service.review(b'{"job": "Stamp", "requests": []}', "benchmark")
    for _ in range(0, count, 50):
        async with anyio.create_task_group() as submissions:
            for _ in range(50):
                submissions.start_soon(service.execute, Submit(new, "benchmark"), "benchmark")


def _cpu_s(running):
    stats = (Path(f"/proc/{pid}/stat").read_text().split() for pid in (running.process.pid, *running.workers()))
    return sum(int(fields[13]) + int(fields[14]) for fields in stats) / os.sysconf("SC_CLK_TCK")
