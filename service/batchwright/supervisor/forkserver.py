"""Workers are forked from one process that has their modules loaded."""

import multiprocessing
from multiprocessing import forkserver

context = multiprocessing.get_context("forkserver")


def warm_up() -> None:
    """Called early, it loads on one core while the service loads on another."""
    context.set_forkserver_preload(["batchwright.worker.process"])
    forkserver.ensure_running()
