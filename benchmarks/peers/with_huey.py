"""with_huey.py ITEMS ITEMS_PER_TASK, in an empty folder: prints items a second. Each task's result is stored.

Its consumer has the default one worker, which was faster here than two threads or processes.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from huey import SqliteHuey

huey = SqliteHuey(filename="huey.db")


@huey.task()
def handle(items):
    for _ in items:
        pass
    return True


def measure(count, size):
    consumer = [
        Path(sys.executable).with_name("huey_consumer"),
        "with_huey.huey",
        "--quiet",
        "--delay=0.01",
        "--max-delay=0.01",
    ]
    with subprocess.Popen(consumer, env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)}) as process:
        try:
            handle([0]).get(blocking=True, timeout=60)
            began = time.perf_counter()
            for first in range(0, count, size):
                handle(list(range(first, first + size)))
            while huey.result_count() < count // size:
                time.sleep(0.02)
            return count / (time.perf_counter() - began)
        finally:
            process.terminate()


if __name__ == "__main__":
    import with_huey  # under the name by which the consumer knows its tasks

    print(with_huey.measure(int(sys.argv[1]), int(sys.argv[2])))
