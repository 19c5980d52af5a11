"""One copy of a service that answers a request at a time, partly under a lock that all copies share: PORT FILE."""

import fcntl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OWN_SECONDS = 0.02
LOCKED_SECONDS = 0.01

port, path = sys.argv[1:]
worker = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        with worker, open(path, "w") as database:
            time.sleep(OWN_SECONDS)
            fcntl.flock(database, fcntl.LOCK_EX)
            time.sleep(LOCKED_SECONDS)
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")


ThreadingHTTPServer.request_queue_size = 1024
ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
