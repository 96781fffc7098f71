"""A small HTTP file server on loopback that can be told to misbehave."""

import contextlib
import os
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock


class FileServer(ThreadingHTTPServer):
    """Serves `files` by name. `fault(method, count)` gives what goes wrong with a request.

    That is a status, a pair of a status and headers, "cut", "drop", "shift" or None.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.sent_bytes = {}, [], 0
        self.targets = []
        self.honours_ranges = self.gives_etags = True
        self.fault = lambda method, count: None

    def handle_error(self, request, client_address):
        """Clients hang up on bodies that they do not want."""

    def gets(self):
        return self.requests.count("GET")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, name = self.server, self.path[1:]
        server.requests.append(self.command)
        server.targets.append(self.path)
        fault = server.fault(self.command, len(server.requests))
        data = server.files.get(name, server.files.get(name.partition("?")[0]))
        if fault == "drop":
            return
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            for header in (fault[1] | {"Content-Length": 0}).items():
                self.send_header(*header)
            return self.end_headers()
        if isinstance(fault, int) or data is None:
            return self.send_error(fault if isinstance(fault, int) else 404)
        headers = {"ETag": f'"{zlib.crc32(data)}"'} if server.gives_etags else {}
        if ranged := server.honours_ranges and "Range" in self.headers:
            first, last = (int(end) + (fault == "shift") for end in self.headers["Range"][6:].split("-"))
            if first >= len(data):
                return self.send_error(416)
            headers["Content-Range"] = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
            data = data[first : last + 1]
        self.send_response(206 if ranged else 200)
        for header in (headers | {"Content-Length": len(data)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            server.sent_bytes += len(data)
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)


@contextlib.contextmanager
def serving():
    with FileServer() as server, mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
