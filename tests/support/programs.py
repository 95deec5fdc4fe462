"""Programs that some tests need. Where one is missing they skip, unless CI has said that nothing may."""

import glob
import os
import shutil
import socket

import pytest


def find_program(*names):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]  # noqa: PTH207
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
    ending = pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip
    return ending(f"{names[0]} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
