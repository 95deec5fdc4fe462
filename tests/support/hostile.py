"""Job code that misbehaves: it crashes, hangs, exhausts memory or leaks secrets."""

import ctypes
import os
import signal
import subprocess
import sys

from batchwright import Batchable, RequestJob, Stateful
from tests.support.gate import hold


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def loop():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        pass


def eat_memory():
    hoard = []
    while True:
        hoard.append(bytearray(2**24))


def recurse():
    recurse()


def throw(error):
    raise error


def close_output():
    sys.stdout.close()
    os.close(1)
    print("still heard")


DEEDS = {
    "sys.exit": lambda ctx: sys.exit(3),
    "os._exit": lambda ctx: os._exit(0),
    "segfault": lambda ctx: ctypes.string_at(0),
    "loop": lambda ctx: loop(),
    "memory": lambda ctx: eat_memory(),
    "recursion": lambda ctx: recurse(),
    "interrupt": lambda ctx: throw(KeyboardInterrupt()),
    "commit": lambda ctx: ctx.db.execute("COMMIT"),
    "commit the connection": lambda ctx: ctx.db.connection.commit(),
    "close every file": lambda ctx: os.closerange(3, 1024),
    "unstorable": lambda ctx: {"value": object()},
    "unprintable": lambda ctx: throw(Unprintable()),
    "surrogate": lambda ctx: throw(ValueError("\ud800\0")),
    "long": lambda ctx: throw(ValueError("x" * 10**7)),
    "fork": lambda ctx: os.fork() and None,
    "close output": lambda ctx: close_output(),
    "write to the pipe": lambda ctx: os.write(1, b"\xff" * 100) and None,
}


class Hostile(RequestJob):
    def process(self, ctx, request):
        ctx.db.execute("UPDATE item SET name = name || '!' WHERE id = :id", {"id": request.number})
        return DEEDS[request.input](ctx) if request.input else None


class Hoarder(RequestJob, Stateful):
    hoard: list[str] = []

    def process(self, ctx, request):
        self.hoard.append("x" * request.input)


class Parent(Batchable):
    gate: int

    def execute(self, ctx, records):
        subprocess.run([sys.executable, "-c", f"from tests.support.gate import hold; hold({self.gate})"], check=True)
        hold(self.gate)


class Leaky(RequestJob):
    def process(self, ctx, request):
        print(os.environ["BATCHWRIGHT_DB"])
        ctx.log.warning("settings", password=os.environ["BATCHWRIGHT_SMTP_PASSWORD"])
        if request.input:
            return os.environ["BATCHWRIGHT_TOKEN"]
        raise ConnectionError(os.environ["BATCHWRIGHT_DB"])

    def finish(self, ctx):
        return {"database": os.environ["BATCHWRIGHT_DB"]}
