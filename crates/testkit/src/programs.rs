//! Tests that need an outside program.

use std::net::TcpListener;
use std::process::Child;

use libtest_mimic::{Completion, Trial};

/// Killed when dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// For a program that cannot be told to pick a port itself.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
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
