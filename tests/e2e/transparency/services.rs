//! The servers behind the front. Each appends what it sees of a request to `seen.jsonl`, under the request's
//! `x-case` or else its target, and answers as the JSON in `x-answer` asks:
//!
//! | Key | Meaning |
//! |---|---|
//! | `status`, `headers`, `size`, `trailers` | The answer. Only Node sends trailers |
//! | `chunked` | It has no length |
//! | `early` | The request's body is not read first |
//! | `delay` | Seconds to wait |
//! | `cut` | The body breaks off at the next signal |
//!
//! Signals let a client prove the order of things without a clock. `/signal` gives one and `/wait` takes one.
//! `/events` sends its second event at a signal, and `/endless` gives one when its client has gone.

use std::fs;
use std::path::Path;

use alse_testkit::{Server, eventually};
use serde_json::Value;

use crate::copy_programs;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Gunicorn,
    Uvicorn,
    Node,
    Grpc,
}

impl Service {
    /// `keys` is a folder with `site.pem` and `site.key`.
    pub async fn start(self, keys: Option<&Path>) -> Server {
        let (line, tls) = match self {
            Self::Gunicorn => (
                "python-with-servers -m gunicorn service:wsgi --bind 127.0.0.1:{port} --threads 8 --no-control-socket
                 --limit-request-line 0 --limit-request-fields 1000 --limit-request-field_size 65536",
                "--certfile site.pem --keyfile site.key",
            ),
            Self::Uvicorn => ("python-with-servers uvicorn_server.py {port}", "site.pem site.key"),
            Self::Node => ("node-with-ws --max-http-header-size=65536 service.cjs {port}", "site.pem site.key"),
            Self::Grpc => ("python-with-servers grpc_service.py {port}", "site.pem site.key"),
        };
        let mut server = Server::new(&format!("{line} {}", keys.map_or("", |_| tls)));
        copy_programs(server.folder());
        for (keys, name) in keys.into_iter().flat_map(|keys| [(keys, "site.pem"), (keys, "site.key")]) {
            fs::copy(keys.join(name), server.folder().join(name)).unwrap();
        }
        server.start().await;
        server
    }

    pub fn speaks_http2(self, has_tls: bool) -> bool {
        self == Self::Grpc || (self == Self::Node && has_tls)
    }
}

/// What the service has seen since the last call, by case.
pub fn take_seen(server: &Server) -> Vec<(String, Value)> {
    let lines = fs::read_to_string(server.folder().join("seen.jsonl")).unwrap_or_default();
    server.write("seen.jsonl", "");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub async fn until_it_serves(server: &Server) {
    server.write("seen.jsonl", "");
    eventually("the replica gets requests", async || {
        fs::read_to_string(server.folder().join("seen.jsonl")).unwrap().lines().count() >= 10
    })
    .await;
}

/// Lets it shut down as gracefully as it can, and starts it again.
pub async fn restart(server: &mut Server) {
    server.signal("TERM");
    let status = format!("/proc/{}/status", server.id());
    eventually("the replica exits", async || fs::read_to_string(&status).unwrap().contains("State:\tZ"))
        .await;
    server.kill();
    server.start().await;
}
