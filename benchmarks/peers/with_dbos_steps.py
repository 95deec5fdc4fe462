"""with_dbos_steps.py URL WORKFLOWS STEPS: prints steps a second. Workflows are called directly, with no queue."""

import sys
import time

from dbos import DBOS

DBOS(config={"name": "benchmark", "system_database_url": sys.argv[1], "log_level": "ERROR", "enable_otlp": False})
workflows, steps = map(int, sys.argv[2:])


@DBOS.step()
def step():
    pass


@DBOS.workflow()
def handle():
    for _ in range(steps):
        step()


DBOS.launch()
handle()
began = time.perf_counter()
for _ in range(workflows):
    handle()
print(workflows * steps / (time.perf_counter() - began))
DBOS.destroy()
