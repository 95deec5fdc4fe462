"""A loopback proxy in front of PostgreSQL, which can delay what passes or swallow a message."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.databases import Database


class Proxy:
    """`swallows` is asked about each message from a client. A connection is dead from the first that it takes."""

    def __init__(self, server, *, round_trip_s=0, swallows=lambda data: False):
        self._server, self._round_trip_s, self._swallows = server, round_trip_s, swallows
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def before(self, database):
        return Database(database.url.replace(f":{self._server.port}/", f":{self.port}/"))

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with client, socket.create_connection(("127.0.0.1", self._server.port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (answers := threading.Thread(target=self._answer, args=(server, client), daemon=True)).start()
            is_dead = False
            with suppress(OSError):
                while data := client.recv(2**20):
                    if self._round_trip_s:
                        time.sleep(self._round_trip_s)
                    if not (is_dead := is_dead or self._swallows(data)):
                        server.sendall(data)
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            answers.join()

    def _answer(self, server, client):
        with suppress(OSError):
            while data := server.recv(2**20):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
