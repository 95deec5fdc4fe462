import threading
from contextlib import closing, contextmanager

import pytest

from tests.support import busy_jobs


@pytest.fixture
def serve(local):
    return lambda db=None, **settings: local(jobs=[busy_jobs.__file__], db=db, **settings)


@pytest.fixture
def holding():
    @contextmanager
    def hold(db, *statements):
        """Keep the locks of the statements, as another program would, for the length of the block."""
        with closing(db.connect()) as other:
            for sql in ("BEGIN" if db.is_postgres else "BEGIN IMMEDIATE", *statements):
                other.execute(sql)
            yield

    return hold


@pytest.fixture
def hammering():
    @contextmanager
    def hammer(db, sql):
        """Run the statement 50 times a second for the length of the block, and yield a list with an item for each."""
        stop, done = threading.Event(), []

        def loop():
            with closing(db.connect()) as other:
                while not stop.wait(0.02):
                    done.append(other.execute(sql))

        (thread := threading.Thread(target=loop)).start()
        try:
            yield done
        finally:
            stop.set()
            thread.join()

    return hammer
