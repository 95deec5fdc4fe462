"""Holding job code at a known point until the test lets it go, so that no test has to sleep."""

import os
import socket


def hold(port, label=""):
    """Block the calling job code until the test releases it. Return at once if the gate is already open."""
    try:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f"{os.getpid()} {label}\n".encode())
            connection.recv(1)
    except ConnectionError:
        pass


class Held:
    """A caller that is waiting at the gate, with its process id and its label."""

    def __init__(self, connection):
        self._connection = connection
        with connection.makefile() as lines:
            pid, _, self.label = lines.readline().strip().partition(" ")
        self.pid = int(pid)

    def release(self):
        self._connection.close()

    def wait_for_death(self):
        self._connection.settimeout(60)
        assert self._connection.recv(1) == b""


class Gate:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=500)
        self._listener.settimeout(60)
        self._held = []
        self.port = self._listener.getsockname()[1]

    def next(self):
        """Wait for job code to reach the gate, and return the held caller."""
        self._held.append(Held(self._listener.accept()[0]))
        return self._held[-1]

    def take(self, count):
        return [self.next() for _ in range(count)]

    def open(self):
        """Release every held caller, and let later ones pass straight through."""
        self._listener.close()
        for held in self._held:
            held.release()
