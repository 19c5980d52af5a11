// The service for Node. `services.rs` says what it does. With TLS it also speaks HTTP/2.
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { WebSocketServer } = require("ws");

const [port, cert, key] = process.argv.slice(2);
let signals = 0;

async function takeSignal(seconds) {
  for (const end = Date.now() + 1000 * seconds; signals === 0; await sleep(5)) {
    if (Date.now() > end) return false;
  }
  signals--;
  return true;
}

const pairs = (flat) => flat.flatMap((name, at) => (at % 2 ? [] : [[name.toLowerCase(), flat[at + 1]]]));

function record(request, hash = createHash("sha1")) {
  // HTTP/2 spells Host its own way, and may split a cookie.
  const isHttp2 = request.httpVersionMajor === 2;
  const headers = pairs(request.rawHeaders).filter(([name]) => !isHttp2 || !/^(:|cookie$)/.test(name));
  if (isHttp2) headers.push(["host", request.headers[":authority"]]);
  if (isHttp2 && request.headers.cookie) headers.push(["cookie", request.headers.cookie]);
  const { method, url: target, rawTrailers } = request;
  const seen = { method, target, headers, body: hash.digest("hex"), trailers: pairs(rawTrailers) };
  fs.appendFileSync("seen.jsonl", `${JSON.stringify([request.headers["x-case"] ?? target, seen])}\n`);
}

async function answer(request, response) {
  const wish = JSON.parse(request.headers["x-answer"] ?? "{}");
  const hash = createHash("sha1");
  if (request.headers.expect && !wish.early) response.writeContinue();
  if (!wish.early) for await (const piece of request) hash.update(piece);
  record(request, hash);
  const path = request.url;
  if (path === "/duplex") return request.pipe(response);
  if (path === "/events" || path === "/endless") {
    response.writeHead(200, { "content-type": "text/event-stream" }).write("data: first\n\n");
    if (path === "/events") return takeSignal(60).then(() => response.end("data: last\n\n"));
    const timer = setInterval(() => response.write("data: more\n\n"), 20);
    return response.on("close", () => {
      clearInterval(timer);
      signals++;
    });
  }
  const size = wish.size ?? ([204, 304].includes(wish.status) ? 0 : 5);
  let body = Buffer.alloc(size, Buffer.from([...Array(256).keys()]));
  if (path === "/page") body = `<link rel=icon href=data:,><script>${fs.readFileSync("browser.js")}</script>`;
  if (path === "/wait") body = (await takeSignal(10)) ? "signalled" : "no signal";
  if (path === "/signal") signals++;
  if (wish.delay) await sleep(1000 * wish.delay);
  response.statusCode = wish.status ?? 200;
  response.setHeader("content-type", "text/html");
  if (size > 0 && !wish.chunked) response.setHeader("content-length", Buffer.byteLength(body));
  for (const [name, value] of wish.headers ?? []) {
    response.setHeader(name, [response.getHeader(name) ?? [], value].flat());
  }
  if (size > 0 && request.method !== "HEAD") response.write(body);
  if (wish.cut) return takeSignal(60).then(() => response.destroy(new Error("cut on request")));
  if (wish.trailers) response.addTrailers(wish.trailers);
  response.end();
}

const tls = cert && { cert: fs.readFileSync(cert), key: fs.readFileSync(key), allowHTTP1: true };
const server = tls
  ? require("node:http2").createSecureServer({ ...tls, maxHeaderListPairs: 2000 })
  : require("node:http").createServer();
for (const event of ["request", "checkContinue"]) {
  server.on(event, (request, response) => answer(request, response).catch(console.error));
}
new WebSocketServer({ server, perMessageDeflate: true }).on("connection", (socket, request) => {
  record(request);
  socket.on("message", (data, binary) =>
    `${data}` === "bye" ? socket.close(4001, "as asked") : socket.send(data, { binary }),
  );
});
server.listen(port, "127.0.0.1");

// Node closes only the connections that are idle at that moment.
process.on("SIGTERM", () => {
  server.close(() => process.exit());
  setInterval(() => server.closeIdleConnections(), 5);
});
