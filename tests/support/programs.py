"""Finding the programs and ports that tests need. A missing program skips the test, or fails it if NO_SKIPS is set."""

import glob
import os
import shutil
import socket
from contextlib import suppress
from itertools import cycle, islice

import pytest

# Each test process has its own ports, below the range that the kernel hands out, so that nothing takes a port while its
# service restarts.
_PORTS_EACH = 500
_FIRST_PORT = 12_000 + _PORTS_EACH * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + _PORTS_EACH))


def find_program(*names):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]  # noqa: PTH207
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
    fail_or_skip = pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip
    return fail_or_skip(f"{names[0]} is not installed")


def free_port():
    for port in islice(_PORTS, _PORTS_EACH):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")
