"""What the fork server imports, so that every worker starts with it loaded. No other process may import this."""

import atexit
import os
from contextlib import suppress

from batchwright.imports import importing

with importing():
    import batchwright.databases.dialects.sqlite.dialect
    import batchwright.worker.process

    with suppress(ImportError):
        import batchwright.databases.dialects.postgres.dialect  # noqa: F401

# The server has nothing to clean up, and a pipe from the command stays open until it ends.
atexit.register(os._exit, 0)
