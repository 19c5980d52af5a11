//! Writes one audit file from a thread of its own, so that no disk can stall a request.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use prometheus::IntCounter;
use tracing::{info, warn};

use super::{Entry, Line};

const MAX_WAITING: usize = 1 << 15;
const MAX_BATCH: usize = 2_048;
/// Lines gather for this long, so that a request seldom has to wake the thread.
const GATHER: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub bytes: u64,
    /// Beside the one being written.
    pub old_files: u32,
}

pub struct Log {
    lines: SyncSender<Box<Line>>,
    losses: Arc<Losses>,
    thread: JoinHandle<()>,
}

struct Losses {
    total: IntCounter,
    unmarked: AtomicU64,
}

impl Losses {
    fn add(&self, lines: u64) {
        self.total.inc_by(lines);
        self.unmarked.fetch_add(lines, Relaxed);
    }
}

struct Writer {
    path: PathBuf,
    rotation: Rotation,
    losses: Arc<Losses>,
}

impl Log {
    pub fn open(path: PathBuf, rotation: Rotation, lost: IntCounter) -> io::Result<Self> {
        let losses = Arc::new(Losses { total: lost, unmarked: 0.into() });
        let writer = Writer { path, rotation, losses: Arc::clone(&losses) };
        writer.open()?;
        let (lines, receiver) = sync_channel(MAX_WAITING);
        let thread = thread::Builder::new().name("audit".to_owned()).spawn(move || writer.run(&receiver))?;
        Ok(Self { lines, losses, thread })
    }

    /// Never waits.
    pub fn write(&self, line: Line) {
        if self.lines.try_send(Box::new(line)).is_err() {
            self.losses.add(1);
        }
    }

    /// The thread ends once all is written.
    pub fn close(self) -> JoinHandle<()> {
        self.thread
    }
}

impl Writer {
    fn run(self, lines: &Receiver<Box<Line>>) {
        let mut was_failing = false;
        loop {
            let first = lines.recv_timeout(RETRY_EVERY);
            let is_last = matches!(first, Err(RecvTimeoutError::Disconnected));
            let batch: Vec<_> = first.into_iter().chain(lines.try_iter()).take(MAX_BATCH).collect();
            let lost = self.losses.unmarked.swap(0, Relaxed);
            let gap = (lost > 0).then(|| Line::now(Entry::Gap { lost }));
            if gap.is_some() || !batch.is_empty() {
                let written = self.append(gap.iter().chain(batch.iter().map(|line| &**line)));
                match &written {
                    Err(error) if !was_failing => {
                        warn!(file = %self.path.display(), %error, "audit lines are being lost")
                    }
                    Ok(()) if was_failing => {
                        info!(file = %self.path.display(), lost, "the audit log is written again")
                    }
                    _ => {}
                }
                was_failing = written.is_err();
                if was_failing {
                    self.losses.unmarked.fetch_add(lost, Relaxed);
                    self.losses.add(batch.len() as u64);
                }
            }
            if is_last {
                return;
            } else if batch.len() < MAX_BATCH {
                thread::sleep(GATHER);
            }
        }
    }

    /// It is opened for each write, so that it may be moved or deleted at any time.
    fn open(&self) -> io::Result<File> {
        // It cannot be opened by name where it is a socket, as under systemd.
        if self.path == *"/dev/stdout" {
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)
    }

    fn append<'a>(&self, lines: impl Iterator<Item = &'a Line>) -> io::Result<()> {
        if fs::symlink_metadata(&self.path)
            .is_ok_and(|file| file.is_file() && file.len() >= self.rotation.bytes)
        {
            self.rotate()?;
        }
        let (mut file, mut text) = (self.open()?, Vec::new());
        let (size, mut last) = (file.metadata()?.len(), [0]);
        // A crash may have torn the last line, and it must not take the next one with it.
        if size > 0 && file.read_exact_at(&mut last, size - 1).is_ok() && last != *b"\n" {
            text.push(b'\n');
        }
        for line in lines {
            serde_json::to_writer(&mut text, line)?;
            text.push(b'\n');
        }
        // All of the batch is counted as lost, so none of it may stay.
        file.write_all(&text).inspect_err(|_| drop(file.set_len(size)))
    }

    fn rotate(&self) -> io::Result<()> {
        let old = |age: u32| self.path.with_added_extension(age.to_string());
        for age in (1..self.rotation.old_files).rev().filter(|&age| old(age).exists()) {
            fs::rename(old(age), old(age + 1))?;
        }
        fs::rename(&self.path, old(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_one(path: PathBuf, count: u64) {
        let log =
            Log::open(path, Rotation { bytes: 150, old_files: 2 }, IntCounter::new("lost", "lost").unwrap())
                .unwrap();
        log.write(Line::now(Entry::Gap { lost: count }));
        log.close().join().unwrap();
    }

    #[test]
    fn full_files_are_renumbered_and_the_oldest_goes() {
        let folder = tempfile::tempdir().unwrap();
        (0..8).for_each(|count| write_one(folder.path().join("a.jsonl"), count));
        let text = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        let lines = ["a.jsonl.2", "a.jsonl.1", "a.jsonl"].map(text).concat();
        let counts =
            lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["lost"].take());
        assert_eq!(counts.collect::<Vec<_>>(), [2, 3, 4, 5, 6, 7]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    }

    #[test]
    fn a_torn_line_does_not_spoil_the_next() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, r#"{"version":1,"ti"#).unwrap();
        write_one(file.path().into(), 1);
        assert!(
            serde_json::from_str::<Line>(fs::read_to_string(&file).unwrap().lines().nth(1).unwrap()).is_ok()
        );
    }
}
