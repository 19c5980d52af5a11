//! What must hold for any bytes that ALSE's own parsers are given. `scripts/fuzz` searches for some that break it,
//! starting from the files in `cases`. A finding goes there too, and the tests run them all.

mod hop;
#[cfg(feature = "readers")]
mod readers;

pub use self::hop::http1;
#[cfg(feature = "readers")]
pub use self::readers::{config, export, signals};
