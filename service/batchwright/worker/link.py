"""A worker's end of its socket to the service. Any of its threads may use it."""

import math
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from batchwright.databases.errors import Superseded
from batchwright.protocol import messages as p

_IDLE_AFTER_S = 2


class ServiceGone(Superseded):
    """The socket to the service has closed."""


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._stop = False

    def next_order(self, when_idle: Callable[[], None]) -> p.Order:
        """Wait for the service's next order, discarding messages that were meant for the last one."""
        while True:
            if not self._has_message_within(_IDLE_AFTER_S):
                when_idle()
            if not isinstance(message := self._receive(), p.Stop | p.Answer):  # A Stop may arrive after the report.
                break
        self._stop = False
        order: p.Order = message
        return order

    def _has_message_within(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def send(self, message: p.Notice | p.Reply) -> None:
        data = p.frame(message)
        with self._sending:
            try:
                self._socket.sendall(data)
            except OSError:
                raise ServiceGone from None

    def ask(self, question: p.Question) -> p.Answer:
        """Send a question to the service and wait for the answer, remembering any Stop that comes first."""
        with self._receiving:
            self.send(question)
            while isinstance(message := self._receive(), p.Stop):
                self._stop = True
        answer: p.Answer = message
        return answer

    def stop_requested(self) -> bool:
        """Tell whether the service has asked the current attempt to stop. This does not wait for a message."""
        if not self._stop and self._receiving.acquire(blocking=False):
            try:
                self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
                self._stop = isinstance(self._receive(), p.Stop)
            except BlockingIOError:
                pass
            finally:
                self._receiving.release()
        return self._stop

    def progress(self) -> None:
        """Tell the service that the attempt is still making progress."""
        self.send(p.Progress())

    @contextmanager
    def waiting(self, seconds: float = math.inf) -> Iterator[None]:
        """Tell the service that the block may wait this long, so that the wait is not taken for a hang."""
        self.send(p.Waiting(seconds))
        yield
        self.progress()

    def _receive(self) -> Any:
        return p.decode_for_worker(self._read(*p.LENGTH.unpack(self._read(p.LENGTH.size))))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = self._socket.recv(size - len(data), socket.MSG_WAITALL)
            except OSError:
                more = b""
            if not more:
                raise ServiceGone
            data += more
        return data
