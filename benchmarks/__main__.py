"""python -m benchmarks [name ...]"""

import sys

from benchmarks import databases, parallel

BENCHMARKS = {
    "sqlite": databases.sqlite,
    "postgres": databases.postgres,
    "concurrency": parallel.concurrency,
    "cpu": parallel.cpu,
    "waiting": parallel.waiting,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {unknown.pop()}. There are: {', '.join(BENCHMARKS)}.")
for name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[name]()
