"""Programs that some tests need. Where one is missing they skip, unless CI has said that nothing may."""

import glob
import os
import shutil
import socket
from contextlib import suppress
from itertools import cycle, islice

import pytest

# Each test process has ports of its own, below those that the kernel hands out, so none is taken during a restart.
_PORTS_EACH = 500
_FIRST_PORT = 12_000 + _PORTS_EACH * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + _PORTS_EACH))


def find_program(*names):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]  # noqa: PTH207
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
    ending = pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip
    return ending(f"{names[0]} is not installed")


def free_port():
    for port in islice(_PORTS, _PORTS_EACH):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")
