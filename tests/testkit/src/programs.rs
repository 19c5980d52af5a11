//! Tests that need an outside program.

use std::net::TcpListener;
use std::process::Child;
use std::sync::atomic::{AtomicU32, Ordering};

use libtest_mimic::{Completion, Trial};

/// Killed when dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// For a program that cannot pick a port itself. It is below those that the system hands out, so that
/// nothing takes it while the program starts or restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 12_000 + (std::process::id() % 100 * 200 + TAKEN.fetch_add(1, Ordering::Relaxed)) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// A test that is skipped, with the reason, if one of `programs` is missing. Under CI it fails instead.
pub fn trial_with(programs: &'static [&str], name: &str, test: impl AsyncFnOnce() + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || {
        if let Some(missing) = programs.iter().find(|program| which::which(program).is_err()) {
            let reason = format!("{missing} is not on the PATH; scripts/test installs it where it can");
            return if std::env::var_os("CI").is_some() {
                Err(reason.into())
            } else {
                Ok(Completion::ignored_with(reason))
            };
        }
        tokio::runtime::Runtime::new()?.block_on(test());
        Ok(Completion::Completed)
    })
}
