// Node's HTTP/1, HTTP/2 and WebSocket clients. It prints what it got in each case, as JSON.
// Arguments: URL http1|http2 SERVICE [steady]
const { createHash } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http2 = require("node:http2");
const WebSocket = require("ws");

const { NGHTTP2_CANCEL } = http2.constants;

const [url, protocol, service, steady] = process.argv.slice(2);
const options = { ca: fs.readFileSync("ca.pem") };
const http1 = require(url.startsWith("https") ? "node:https" : "node:http");
const agent = new http1.Agent({ ...options, keepAlive: true });
const session = protocol === "http2" && http2.connect(url, options).on("error", console.error);
const large = Buffer.alloc(300_000, "untidy");
const digest = (bytes) => createHash("sha1").update(bytes).digest("hex");
const pairs = (fields) => Object.entries(fields).filter(([name]) => !name.startsWith(":"));
const leave = (upload) => (session ? upload.close(NGHTTP2_CANCEL) : upload.destroy());

// Starts a request, in the same form for both protocols.
function open(name, method, path, wish = {}, extra = {}) {
  const headers = { "x-case": name, "x-answer": JSON.stringify(wish), ...extra };
  const upload = session
    ? session.request({ ":method": method, ":path": path, ...headers }, { waitForTrailers: !!extra.trailer })
    : http1.request(url + path, { method, headers, agent });
  const response = once(upload, "response").then(([head]) => {
    const download = session ? upload : head;
    const got = { status: head[":status"] ?? head.statusCode, headers: pairs(session ? head : head.headers) };
    download.on("trailers", (trailers) => Object.assign(got, { trailers: pairs(trailers) }));
    const pieces = download[Symbol.asyncIterator]();
    const rest = async () => {
      const body = digest(Buffer.concat(await download.toArray()));
      if (upload.rstCode) throw new Error(`reset with code ${upload.rstCode}`);
      return { trailers: pairs(download.trailers ?? {}), ...got, body };
    };
    return { status: got.status, next: async () => `${(await pieces.next()).value}`, rest };
  });
  upload.on("error", () => {});
  return { upload, response };
}

function get(name, path, wish) {
  const { upload, response } = open(name, "GET", path, wish);
  upload.end();
  return response;
}

const everywhere = {
  async "requests at once"(name) {
    const one = async (_, at) => (await get(`${name} ${at}`, "/", { size: 9000 * at })).rest();
    return { ...(await Promise.all(Array.from({ length: 12 }, one))) };
  },
  async "one connection after answers with no body"(name) {
    const got = {};
    for (const status of [204, 304, 200])
      got[status] = await (await get(`${name} ${status}`, "/", { status })).rest();
    return got;
  },
  async "events come as they are sent"(name) {
    const events = await get(name, "/events");
    const first = await events.next();
    await (await get(`${name}, signal`, "/signal")).rest();
    return { first, last: await events.next() };
  },
  async "the service sees a client leave"(name) {
    const { upload, response } = open(name, "GET", "/endless");
    upload.end();
    await (await response).next();
    leave(upload);
    return { service: await (await get(`${name}, wait`, "/wait")).next() };
  },
  async "an answer that is cut off"(name) {
    const cut = await get(name, "/", { chunked: true, cut: true });
    const isWhole = cut.rest().then(Boolean, () => false);
    await (await get(`${name}, signal`, "/signal")).rest();
    return { isWhole: await isWhole };
  },
  async "Expect, refused"(name) {
    const wish = { early: true, status: 401 };
    const { upload, response } = open(name, "PUT", "/", wish, {
      expect: "100-continue",
      "content-length": 4,
    });
    let mayContinue = false;
    upload.on("continue", () => {
      mayContinue = true;
      upload.end("body");
    });
    const refusal = await response;
    const body = await refusal.next();
    leave(upload);
    return { status: refusal.status, body, mayContinue };
  },
  async "duplex: an answer before the upload ends"(name) {
    const { upload, response } = open(
      name,
      "PUT",
      "/",
      { early: true, status: 413 },
      { "content-length": 9000 },
    );
    upload.write("a start");
    const got = await response;
    const body = await got.next();
    leave(upload);
    return { status: got.status, body };
  },
};

const withWebSockets = {
  async "a WebSocket"(name) {
    const headers = { "x-case": name, cookie: "a=1; b=2" };
    const socket = new WebSocket(`${url.replace("http", "ws")}/socket?a=1`, ["chat"], {
      ...options,
      headers,
    });
    await once(socket, "open");
    const got = { protocol: socket.protocol, extensions: socket.extensions };
    for (const message of ["ü", large]) {
      socket.send(message);
      got[message.length] = digest((await once(socket, "message"))[0]);
    }
    socket.ping("there?");
    got.pong = `${await once(socket, "pong")}`;
    socket.send("bye");
    return { ...got, close: `${await once(socket, "close")}` };
  },
};

const withNode = {
  async "trailers both ways"(name) {
    const wish = { chunked: true, headers: [["trailer", "x-sum"]], trailers: { "x-sum": "down" } };
    const { upload, response } = open(name, "POST", "/", wish, { te: "trailers", trailer: "x-sum" });
    upload.write(large);
    upload.on("wantTrailers", () => upload.sendTrailers({ "x-sum": "up" }));
    if (!session) upload.addTrailers({ "x-sum": "up" });
    upload.end();
    return (await response).rest();
  },
  async "duplex: both bodies flow at once"(name) {
    const { upload, response } = open(name, "POST", "/duplex", { early: true });
    upload.write("one");
    const echo = await response;
    const first = await echo.next();
    upload.end("two");
    return { first, second: await echo.next() };
  },
};

async function runCases() {
  const cases = {
    ...everywhere,
    ...(service !== "Gunicorn" && withWebSockets),
    ...(service === "Node" && withNode),
  };
  const got = {};
  for (const [name, run] of Object.entries(cases)) {
    if (process.env.LEAVE_OUT && name.startsWith(process.env.LEAVE_OUT)) continue;
    const late = new Promise((_, fail) => setTimeout(fail, 15_000, new Error("no end")));
    got[name] = await Promise.race([run(name), late]).catch((error) => ({ error: `${error}` }));
  }
  return got;
}

// Sends requests until its input ends, and counts them by how they went.
async function runSteadily() {
  const counts = {};
  const one = async () => (await (await get("steady", "/", { delay: 0.02 })).rest()).status;
  const loop = async () => {
    while (!process.stdin.readableEnded) {
      const outcome = await one().then((status) => (status === 200 ? "OK" : status), String);
      counts[outcome] = (counts[outcome] ?? 0) + 1;
    }
  };
  process.stdin.resume();
  await Promise.all(Array.from({ length: 4 }, loop));
  return counts;
}

(steady ? runSteadily() : runCases()).then((got) => process.stdout.write(JSON.stringify(got), process.exit));
