"""The service for gunicorn (`wsgi`) and uvicorn (`asgi`). `services.rs` says what it does."""

import asyncio
import hashlib
import json
import threading
import time
from http import HTTPStatus
from pathlib import Path

signals = threading.Semaphore(0)


def record(method, target, headers, body):
    seen = {"method": method, "target": target, "headers": headers, "body": hashlib.sha1(body).hexdigest()}
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps([dict(headers).get("x-case", target), seen]) + "\n")


def events():
    yield b"data: first\n\n"
    signals.acquire(timeout=60)
    yield b"data: last\n\n"


def endless():
    try:
        while True:
            yield b"data: more\n\n"
            time.sleep(0.02)
    finally:
        signals.release()


def content(wish):
    size = wish.get("size", 0 if wish.get("status") in (204, 304) else 5)
    time.sleep(wish.get("delay", 0))
    return (bytes(range(256)) * (size // 256 + 1))[:size]


def pieces(body, is_cut):
    for start in range(0, len(body), 50_000):
        yield body[start : start + 50_000]
    if is_cut:
        signals.acquire(timeout=60)
        raise ConnectionAbortedError("cut on request")


def answer(method, path, wish):
    """Returns a status, headers, and a generator of the body's pieces."""
    if path in ("/events", "/endless"):
        return 200, [("content-type", "text/event-stream")], events() if path == "/events" else endless()
    headers = {"content-type": "text/html"}
    if path == "/page":
        body = b"<link rel=icon href=data:,><script>%b</script>" % Path("browser.js").read_bytes()
    elif path == "/wait":
        body = b"signalled" if signals.acquire(timeout=10) else b"no signal"
    else:
        body = content(wish)
    if path == "/signal":
        signals.release()
    if body and not wish.get("chunked"):
        headers["content-length"] = str(len(body))
    headers = [*headers.items(), *map(tuple, wish.get("headers", []))]
    return wish.get("status", 200), headers, pieces(b"" if method == "HEAD" else body, wish.get("cut"))


def wsgi(environ, start_response):
    names = [name for name in environ if name.startswith(("HTTP_", "CONTENT_"))]
    headers = [(name.removeprefix("HTTP_").lower().replace("_", "-"), environ[name]) for name in names]
    method, wish = environ["REQUEST_METHOD"], json.loads(environ.get("HTTP_X_ANSWER", "{}"))
    record(method, environ["RAW_URI"], headers, b"" if wish.get("early") else environ["wsgi.input"].read())
    status, headers, body = answer(method, environ["PATH_INFO"], wish)
    start_response(f"{status} {HTTPStatus(status).phrase}", headers)
    return body


async def echo(receive, send):
    await receive()
    await send({"type": "websocket.accept", "subprotocol": "chat"})
    while (message := await receive())["type"] == "websocket.receive":
        if message.get("text") == "bye":
            return await send({"type": "websocket.close", "code": 4001, "reason": "as asked"})
        await send({**message, "type": "websocket.send"})


async def asgi(scope, receive, send):
    headers = [(name.decode(), value.decode("latin-1")) for name, value in scope["headers"]]
    target = (scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1").removesuffix("?")
    if scope["type"] == "websocket":
        record("GET", target, headers, b"")
        return await echo(receive, send)
    wish, upload = json.loads(dict(headers).get("x-answer", "{}")), bytearray()
    has_more = not wish.get("early")
    while has_more:
        message = await receive()
        upload += message.get("body", b"")
        has_more = message.get("more_body")
    record(scope["method"], target, headers, upload)
    status, headers, body = await asyncio.to_thread(answer, scope["method"], scope["path"], wish)
    headers = [(name.encode(), value.encode("latin-1")) for name, value in headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    disconnect = asyncio.ensure_future(receive() if scope["path"] == "/endless" else asyncio.Future())
    while not disconnect.done() and (piece := await asyncio.to_thread(next, body, None)):
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    body.close()
    await send({"type": "http.response.body"})
