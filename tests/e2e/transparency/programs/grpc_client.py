"""A grpcio client. It prints what it got in each case, as JSON. Arguments: URL [steady]"""

import hashlib
import json
import queue
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

scheme, address = sys.argv[1].split("://")
options = [("grpc.max_metadata_size", 65536), ("grpc.enable_http_proxy", 0)]
if scheme == "https":
    channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(Path("ca.pem").read_bytes()), options)
else:
    channel = grpc.insecure_channel(address, options)
KINDS = {"Download": channel.unary_stream, "Upload": channel.stream_unary, "Chat": channel.stream_stream}
LARGE = bytes(range(256)) * 12_000


def start(name, method, request=b"hello", metadata=(), timeout=15, compression=None, **wish):
    stub = KINDS.get(method, channel.unary_unary)(f"/test.Echo/{method}")
    metadata = [("x-case", name), ("x-answer", json.dumps(wish)), *metadata]
    return getattr(stub, "future", stub)(request, timeout, metadata, compression=compression)


def pairs(metadata):
    return [(name, value if isinstance(value, str) else value.hex()) for name, value in metadata or ()]


def finish(call, is_stream=False):
    messages = []
    try:
        for message in call if is_stream else [call.result()]:
            messages.append(hashlib.sha1(message).digest())
    except grpc.RpcError:
        pass
    return {
        "messages": f"{len(messages)} {hashlib.sha1(b''.join(messages)).hexdigest()}",
        "code": call.code().name,
        "details": call.details(),
        "headers": pairs(call.initial_metadata()),
        "trailers": pairs(call.trailing_metadata()),
    }


def simple(method, request=b"hello", **rest):
    return lambda name: finish(start(name, method, request, **rest), method == "Download")


def in_turns(name):
    outbox = queue.Queue()
    call = start(name, "Chat", iter(outbox.get, None))
    replies = [outbox.put(word) or next(call).decode() for word in (b"one", b"", b"three")]
    outbox.put(None)
    return finish(call, is_stream=True) | {"replies": str(replies)}


def early(name):
    outbox = queue.Queue()
    got = finish(start(name, "Upload", iter(outbox.get, None), early=True, status="PERMISSION_DENIED"))
    outbox.put(None)
    return got


def ended_by_client(is_cancelled):
    def run(name):
        call = start(name, "Download", timeout=15 if is_cancelled else 3, hang=True, signal=True)
        next(call)
        if is_cancelled:
            call.cancel()
        return {"code": call.code().name, "service": start(name, "Wait").result().decode()}

    return run


def at_once(name):
    calls = [start(f"{name} {number}", "Unary", b"%d" % number) for number in range(60)]
    return dict(enumerate(map(finish, calls)))


UNTIDY = [("a", "1"), ("a", "2"), ("trace_id", "x"), ("c-bin", bytes(range(256))), ("token", "t" * 12_000)]
CASES = {
    "unary": simple("Unary"),
    "an empty message": simple("Unary", b""),
    "a large message": simple("Unary", LARGE),
    "gzip": simple("Unary", LARGE, compression=grpc.Compression.Gzip),
    "metadata": simple("Unary", metadata=UNTIDY, pad=10),
    "large metadata in the answer": simple("Unary", pad=18_000),
    "no deadline": simple("Unary", timeout=None),
    "a long deadline": simple("Unary", timeout=600),
    "an unknown method": simple("Unknown"),
    **{f"status {code.name}": simple("Unary", status=code.name) for code in list(grpc.StatusCode)[1:]},
    "a status after metadata": simple("Unary", status="ABORTED", pad=10),
    "many small messages down": simple("Download", b"x", count=500),
    "no messages down": simple("Download", count=0),
    "a status after messages": simple("Download", count=3, status="DATA_LOSS"),
    "many messages up": simple("Upload", iter([b"x"] * 500 + [LARGE])),
    "a status before the upload ends": early,
    "both ways in turns": in_turns,
    "the service sees a cancel": ended_by_client(is_cancelled=True),
    "the service sees a deadline pass": ended_by_client(is_cancelled=False),
    "the service cancels": lambda name: {"code": start(name, "Unary", cancel=True).code().name},
    "calls at once": at_once,
}


def run_case(name):
    try:
        return CASES[name](name)
    except (grpc.RpcError, StopIteration) as error:
        return {"error": repr(error)}


def run_steadily(is_over):
    counts = Counter()
    while not is_over.is_set():
        call = start("steady", "Unary", delay=0.02)
        counts[call.code().name] += 1
    return counts


if sys.argv[2:] == ["steady"]:
    is_over = threading.Event()
    loops = ThreadPoolExecutor(4).map(run_steadily, [is_over] * 4)
    sys.stdin.read()
    is_over.set()
    print(json.dumps(sum(loops, Counter())))
else:
    print(json.dumps({name: run_case(name) for name in CASES}))
