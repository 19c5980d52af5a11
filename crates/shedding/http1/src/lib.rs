//! Both ends of an HTTP/1 hop, on httparse. Internal: no stability promise.
//!
//! hyper runs each upstream connection as a task of its own and keeps two buffers for every client, so a bare
//! proxy on it already costs as much as nginx (`docs/reference/measurements.md`). Here one task drives both ends, and an
//! idle connection holds no buffer.
//!
//! Framing is never passed on. It is taken off strictly and written anew from what the body really holds, so
//! two hops cannot disagree on where a message ends.

pub mod client;
mod decode;
mod encode;
mod error;
mod head;
mod reader;
mod request_body;
pub mod server;

pub use encode::Outgoing;
pub use error::{BoxError, Error};
pub use head::{items, lists};
pub use reader::{Io, Tunnel};
pub use request_body::RequestBody;
