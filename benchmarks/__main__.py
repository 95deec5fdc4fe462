"""python -m benchmarks [name ...]"""

import sys

from benchmarks import (
    beyond,
    databases,
    neighbour,
    orm_django,
    orm_sqlalchemy,
    overheads,
    parallel,
    queues,
    results,
    scale,
    undo,
    watching,
)

BENCHMARKS = {
    "throughput": queues.throughput,
    "latency": queues.latency,
    "sqlite": databases.sqlite,
    "postgres": databases.postgres,
    "distant": databases.distant,
    "wide": databases.wide,
    "one_by_one": databases.one_by_one,
    "failures": overheads.failures,
    "state": overheads.state,
    "start_up": overheads.start_up,
    "failure_page": overheads.failure_page,
    "undo": undo.speed,
    "undo_size": undo.size,
    "neighbour": neighbour.latency,
    "self_sizing": neighbour.self_sizing,
    "results": results.memory,
    "django": orm_django.django,
    "sqlalchemy_sqlite": orm_sqlalchemy.sqlite,
    "sqlalchemy_postgres": orm_sqlalchemy.postgres,
    "cpu": parallel.cpu,
    "waiting": parallel.waiting,
    "concurrency": parallel.concurrency,
    "once": parallel.once,
    "steps": queues.steps,
    "stragglers": parallel.stragglers,
    "audit": watching.audit,
    "streams": watching.streams,
    "ledger": beyond.ledger,
    "dask": beyond.dask,
    "requests": scale.requests,
    "query": scale.query,
    "jobs": scale.jobs,
    "fifty_million": scale.fifty_million,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {unknown.pop()}. There are: {', '.join(BENCHMARKS)}.")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
