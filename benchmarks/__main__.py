"""python -m benchmarks [name ...]"""

import sys

from benchmarks import beyond, databases, parallel, queues, scale, watching

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(databases.sqlite, databases.postgres, queues.throughput, queues.latency),
        *(
            parallel.concurrency,
            parallel.cpu,
            parallel.waiting,
            watching.audit,
            watching.streams,
            beyond.ledger,
            beyond.dask,
        ),
        *(scale.requests, scale.over_a_query, scale.jobs, scale.fifty_million),
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {unknown.pop()}. There are: {', '.join(BENCHMARKS)}.")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
