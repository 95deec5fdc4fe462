"""Noticing the sockets and programs that job code uses by itself.

An audit hook slows a whole process and cannot be removed, so it is not installed before the first dry run.
"""

import socket
import ssl
import sys
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from batchwright.worker import own_connections
from batchwright.worker.outside_effects import current

_SOCKET_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_EVENTS = frozenset((*_SOCKET_EVENTS, *_PROGRAM_EVENTS, "sqlite3.connect"))


@cache
def install() -> None:
    sys.addaudithook(_audit)


@cache
def watch_sending() -> None:
    """Notice what is sent on a socket, which raises no audit event."""
    for name in ("send", "sendall", "sendfile"):
        _wrap_sending(socket.socket, name)
    for name in ("send", "write"):
        _wrap_sending(ssl.SSLSocket, name)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (watch := current.get()) or not watch.refuses_effects:
        return
    if event in _PROGRAM_EVENTS:
        watch.refuse_in_dry_run("start a program")
    elif event == "sqlite3.connect":
        if own_connections.is_unwatched_file(args[0], sys._getframe(1)):
            watch.refuse_in_dry_run("open a SQLite database in this way")
    elif not _is_pair(args[0]):
        try:
            watch.refuse_in_dry_run("use a network connection of its own")
        except Exception:
            if event == "socket.connect":  # Callers close a socket that failed to connect only after an OSError.
                args[0].close()
            raise


def _wrap_sending(cls: type, name: str) -> None:
    send = getattr(cls, name)

    @wraps(send)
    def check_and_send(self: socket.socket, *args: Any, **options: Any) -> Any:
        if (watch := current.get()) and not _is_pair(self):
            watch.note_sending()
        return send(self, *args, **options)

    setattr(cls, name, check_and_send)


def _is_pair(connection: socket.socket) -> bool:
    """Tell whether the socket is half of a pair, as the link to the service and an event loop's wake-up call are."""
    with suppress(OSError):
        return connection.family == socket.AF_UNIX and not connection.getpeername()
    return False
