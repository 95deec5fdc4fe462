"""Noticing that job code has forked. Asking for the process id would cost a system call at every statement."""

import os

depth = 0  # This is one higher in a forked child than in its parent.


def _count() -> None:
    global depth
    depth += 1


os.register_at_fork(after_in_child=_count)
