"""Workers are forked from one process that has their modules loaded."""

import multiprocessing
from multiprocessing import forkserver

context = multiprocessing.get_context("forkserver")


def warm_up() -> None:
    """Start the fork server. If called early, it imports on one core while the service imports on another."""
    context.set_forkserver_preload(["batchwright.worker.preload"])
    forkserver.ensure_running()
