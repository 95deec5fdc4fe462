"""The time and the memory that writing a job's results takes."""

import time

from benchmarks.measuring import rate, scratch, service


def memory():
    for rows in (100_000, 1_000_000):
        with service() as running, scratch() as folder:
            rate(running, "Enrich", {"n": rows})
            job = next(iter(running.client.jobs()))
            for format in ("csv", "jsonl", "xlsx", "parquet"):
                began = time.perf_counter()
                with (folder / "results").open("wb") as file:
                    running.client.download_results(job.id, file, format)
                seconds, peak = time.perf_counter() - began, running.peak_memory_mb()
                print(
                    f"{rows:,} results as {format}: {seconds:.1f} s; the service's peak so far {peak.service_mb:.0f} MB"
                )
