"""A local HTTP server whose answers the test decides."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Call(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class Web(ThreadingHTTPServer):
    """A server that records its calls. `answer` takes a Call, and returns a status, a body and optionally headers."""

    request_queue_size = 500

    def __init__(self, answer=lambda call: (200, "ok"), port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.calls = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Ignore errors, since a worker that is killed disconnects in the middle of a call."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), dict(self.headers), body)
        self.server.calls.append(call)
        status, text, *more = self.server.answer(call)
        self.send_response(status)
        for name, value in {"Content-Length": len(text.encode()), **(more[0] if more else {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *args):
        pass
