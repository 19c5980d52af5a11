//! What the first release offered to programs and stored for users. Later releases may add to it, and never take from
//! it, so nothing under `v1/` is ever changed or removed. What a later release adds goes in a folder of its own.
//!
//! These tests see only the binary and `deploy/`, so that they hold however the crates are arranged.

mod commands;
mod config;
mod daemons;
mod deploy;
mod etcd;
mod grpc;
mod headers;
mod list;
mod messages;
mod metrics;
mod protobuf;
mod routes;
mod stored;

use std::process::Command;

const ALSE: &str = env!("CARGO_BIN_EXE_alse");

/// The standard output of a command that must succeed.
#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
