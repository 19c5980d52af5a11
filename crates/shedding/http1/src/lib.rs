//! Both ends of an HTTP/1 hop, on httparse. Internal: no stability promise.
//!
//! One task drives both ends, and an idle connection holds no buffer. `docs/internals/libraries-and-build.md` says
//! why this is not hyper.
//!
//! Framing is never passed on. It is taken off strictly and written anew from what the body really holds, so
//! two hops cannot disagree on where a message ends.

pub mod client;
mod decode;
mod encode;
mod error;
mod expectation;
mod head;
mod reader;
mod request_body;
pub mod server;
mod target;

pub use encode::Outgoing;
pub use error::{BoxError, Error};
pub use expectation::Expectation;
pub use head::{items, lists};
pub use reader::{Io, Tunnel};
pub use request_body::RequestBody;
