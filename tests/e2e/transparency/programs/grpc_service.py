"""A grpcio server whose messages are plain bytes. Arguments: PORT [CERT KEY]"""

import hashlib
import json
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

signals = threading.Semaphore(0)


def begin(context):
    """Records the call, and returns what its client wishes for."""
    metadata = context.invocation_metadata()
    left = context.time_remaining()
    seen = {
        "headers": [(name, value if isinstance(value, str) else value.hex()) for name, value in metadata],
        "minutes left": round(left / 60) if left < 1e6 else None,
    }
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps([dict(metadata)["x-case"], seen]) + "\n")
    wish = json.loads(dict(metadata)["x-answer"])
    if wish.get("pad"):
        context.send_initial_metadata([("a", "1"), ("a", "2"), ("pad", "p" * wish["pad"])])
        context.set_trailing_metadata([("b-bin", bytes(range(256))), ("pad", "p" * wish["pad"])])
    if wish.get("signal"):
        context.add_callback(signals.release)
    return wish


def end(context, wish):
    time.sleep(wish.get("delay", 0))
    while wish.get("hang") and context.is_active():
        time.sleep(0.01)
    if wish.get("cancel"):
        context.cancel()
    if "status" in wish:
        context.abort(grpc.StatusCode[wish["status"]], "100% ünlucky\nand more")


def unary(request, context):
    end(context, begin(context))
    return request


def wait(_, context):
    return b"signalled" if signals.acquire(timeout=10) else b"no signal"


def download(request, context):
    wish = begin(context)
    yield from [request] * wish.get("count", 1)
    end(context, wish)


def upload(requests, context):
    wish = begin(context)
    digest = hashlib.sha1(b"" if wish.get("early") else b"|".join(requests)).digest()
    end(context, wish)
    return digest


def chat(requests, context):
    wish = begin(context)
    yield from requests
    end(context, wish)


port, *identity = sys.argv[1:]
methods = {
    "Unary": grpc.unary_unary_rpc_method_handler(unary),
    "Wait": grpc.unary_unary_rpc_method_handler(wait),
    "Download": grpc.unary_stream_rpc_method_handler(download),
    "Upload": grpc.stream_unary_rpc_method_handler(upload),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
}
handlers = [grpc.method_handlers_generic_handler("test.Echo", methods)]
server = grpc.server(ThreadPoolExecutor(16), handlers, options=[("grpc.max_metadata_size", 65536)])
if identity:
    cert, key = (Path(path).read_bytes() for path in identity)
    server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([(key, cert)]))
else:
    server.add_insecure_port(f"127.0.0.1:{port}")
signal.signal(signal.SIGTERM, lambda *_: server.stop(10))
server.start()
server.wait_for_termination()
