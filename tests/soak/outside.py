"""The servers around the soak's service: a pooler, and an API and a receiver that keep their own counts."""

import json
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from datetime import datetime

from tests.support.databases import PgBouncer
from tests.support.web import Web


class Pooler(PgBouncer):
    """A pooler that finds a restarted server within a second. By default it would wait for 15."""

    def __init__(self, server):
        super().__init__(server, pool_size=3)
        with (self._folder / "pgbouncer.ini").open("a") as configuration:
            configuration.write("server_login_retry = 1\n")
        self._process.send_signal(signal.SIGHUP)


class PaidApi(Web):
    """An API that charges for every call. Each job has a path of its own."""

    def __init__(self):
        super().__init__(self._charge)
        self.receipts = defaultdict(lambda: defaultdict(list))  # They are listed by path and then by record.
        self.most_at_once = 0  # One worker has had this many calls open.
        self._open, self._lock = Counter(), threading.Lock()

    def charges(self, path):
        with self._lock:
            return sum(map(len, self.receipts[path].values()))

    def _charge(self, call):
        receipt, pid = f"{random.getrandbits(64):x}", call.query["pid"]
        with self._lock:
            self.receipts[call.path][int(call.query["id"])].append(receipt)
            self._open[pid] += 1
            self.most_at_once = max(self.most_at_once, self._open[pid])
        time.sleep(0.02)
        with self._lock:
            self._open[pid] -= 1
        return 200, receipt


class Receiver(Web):
    """A receiver of webhooks that is sometimes down. A piece of news is a job's id, a type and a time."""

    def __init__(self):
        super().__init__(self._receive)
        self.expected, self._ids = set(), defaultdict(set)
        self.lost_spans = []  # A restore has lost what happened between each of these pairs of times.

    def check(self):
        """Each pause and end must have arrived under one id, however often it was sent, and nothing else."""
        deadline = time.monotonic() + 60
        while missing := self.expected - set(self._ids):
            assert time.monotonic() < deadline, f"These webhooks never arrived: {missing}"
            time.sleep(0.05)
        for news, ids in list(self._ids.items()):
            assert len(ids) == 1, (news, ids)
            assert news in self.expected or any(first <= news[2] <= last for first, last in self.lost_spans), news

    def _receive(self, call):
        if random.random() < 0.03:
            return 503, ""
        body = json.loads(call.body)
        news = body["data"]["id"], body["type"], datetime.fromisoformat(body["timestamp"])
        self._ids[news].add(call.headers["webhook-id"])
        return 200, ""
