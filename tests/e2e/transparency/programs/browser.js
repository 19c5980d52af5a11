// What a page does in Chromium. It writes what it got in each case to the console, as JSON.
const large = new Uint8Array(300_000).map((_, at) => at % 251);
const next = (target, name) => new Promise((done) => target.addEventListener(name, done, { once: true }));
const digest = (buffer) => new Uint8Array(buffer).reduce((sum, byte) => (31 * sum + byte) >>> 0, 7);

async function call(name, path, wish = {}, init = {}) {
  const headers = { "x-case": name, "x-answer": JSON.stringify(wish), ...init.headers };
  const response = await fetch(path, { ...init, headers });
  const { status, type } = response;
  return { status, type, headers: [...response.headers], body: digest(await response.arrayBuffer()) };
}

const cases = {
  "a query as browsers leave it": (name) => call(name, "/a|b/[1]^?filter={'a':[1]}&b=`\\|^%"),
  async "cookies are kept and sent"(name) {
    const headers = ["a=1", "b=2; HttpOnly", `c=${"3".repeat(4000)}`].map((cookie) => ["set-cookie", cookie]);
    await call(`${name}, set`, "/", { headers });
    return call(name, "/");
  },
  "a redirect": (name) =>
    call(name, "/", { status: 307, headers: [["location", "/b"]] }, { redirect: "manual" }),
  "an upload": (name) => call(name, "/", { size: 300_000 }, { method: "POST", body: new Blob([large]) }),
  async EventSource(name) {
    const source = new EventSource("/events");
    const first = (await next(source, "message")).data;
    const last = next(source, "message").finally(() => source.close());
    await call(`${name}, signal`, "/signal");
    return { first, last: (await last).data };
  },
  async WebSocket() {
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}/socket`, "chat");
    if ((await Promise.race([next(socket, "open"), next(socket, "error")])).type === "error") throw "refused";
    socket.send(large);
    const echo = digest(await (await next(socket, "message")).data.arrayBuffer());
    socket.send("bye");
    const { code, reason } = await next(socket, "close");
    return { protocol: socket.protocol, extensions: socket.extensions, echo, code, reason };
  },
};

(async () => {
  const got = {};
  if (location.hash === "#Gunicorn") delete cases.WebSocket;
  for (const [name, run] of Object.entries(cases)) {
    const late = new Promise((_, fail) => setTimeout(fail, 15_000, "no end"));
    got[name] = await Promise.race([run(name), late]).catch((error) => ({ error: `${error}` }));
  }
  console.log(`<got>${JSON.stringify(got)}</got>`);
})();
