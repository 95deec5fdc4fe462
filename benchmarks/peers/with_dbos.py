"""with_dbos.py URL ITEMS: prints items a second, a queued workflow for each."""

import sys
import time

from dbos import DBOS

DBOS(config={"name": "benchmark", "system_database_url": sys.argv[1], "log_level": "ERROR", "enable_otlp": False})


@DBOS.workflow()
def handle(item):
    pass


DBOS.launch()
queue = DBOS.register_queue("items", polling_interval_sec=0.1)
count, began = int(sys.argv[2]), time.perf_counter()
for workflow in [queue.enqueue(handle, item) for item in range(count)]:
    workflow.get_result(polling_interval_sec=0.05)
print(count / (time.perf_counter() - began))
DBOS.destroy()
