"""The TLS context that a worker's HTTP clients share, since loading the certificates is slow."""

from functools import cache
from ssl import SSLContext

import httpx2


@cache
def ssl_context() -> SSLContext:
    return httpx2.create_ssl_context()
