//! Writes the log on a thread of its own, so that a reader who stalls holds up nothing else.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

const MAX_QUEUED_LINES: usize = 4_096;
const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

pub static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Log lines that were dropped, because standard error could not take them.";
    IntCounter::new("alse_log_lines_dropped_total", help).expect("the name is valid")
});

/// Each write to it is one line, which is queued whole or dropped.
pub struct LogQueue {
    lines: SyncSender<Vec<u8>>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: Mutex<usize>,
    shrank: Condvar,
}

impl LogQueue {
    pub fn start(mut output: impl Write + Send + 'static) -> io::Result<Self> {
        let ((lines, queued), backlog) = (mpsc::sync_channel(MAX_QUEUED_LINES), Arc::default());
        let queue = Self { lines, backlog: Arc::clone(&backlog) };
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            for line in queued {
                if output.write_all(&line).is_err() {
                    DROPPED.inc();
                }
                *backlog.bytes.lock() -= line.len();
                backlog.shrank.notify_all();
            }
        })?;
        Ok(queue)
    }

    pub fn push(&self, line: &[u8]) {
        let mut bytes = self.backlog.bytes.lock();
        if *bytes < MAX_QUEUED_BYTES && self.lines.try_send(line.to_vec()).is_ok() {
            *bytes += line.len();
        } else {
            DROPPED.inc();
        }
    }

    /// Waits briefly for the queued lines to be written.
    pub fn drain(&self) {
        self.backlog.shrank.wait_while_for(&mut self.backlog.bytes.lock(), |bytes| *bytes > 0, FLUSH_WITHIN);
    }
}

impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
