//! Where a service's state is kept, and its format. `docs/reference/stored-state.md` describes both.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alse_scale::Checkpoint;
use alse_store::Format;
use alse_store::files;
use anyhow::Context;
use async_trait::async_trait;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    version: u64,
    /// What demand was measured in, and what capacity was judged by. What was learned holds only for the same.
    pub(crate) demand: String,
    pub(crate) target: String,
    pub(crate) memory: Checkpoint,
}

impl Format for State {
    const VERSION: u64 = 1;
}

impl State {
    pub(crate) fn new(demand: String, target: String, memory: Checkpoint) -> Self {
        Self { version: Self::VERSION, demand, target, memory }
    }

    /// Not through [`Format::encode`], which would write each `f32` with the digits of an `f64`.
    pub(crate) fn pack(&self) -> anyhow::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&serde_json::to_vec(self)?)?;
        Ok(gzip.finish()?)
    }

    pub(crate) fn unpack(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut json = Vec::new();
        GzDecoder::new(bytes).take(MAX_BYTES).read_to_end(&mut json).context("it is cut short or damaged")?;
        Self::decode(&json)
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// For messages.
    fn place(&self) -> String;

    async fn read(&self) -> anyhow::Result<Option<Vec<u8>>>;

    /// All or nothing.
    async fn write(&self, bytes: Vec<u8>) -> anyhow::Result<()>;

    /// False while another process has the job.
    fn may_write(&self) -> bool {
        true
    }
}

/// Locked for as long as it, or any of its files, is in use.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

struct StateFile {
    path: PathBuf,
    _folder: Arc<Folder>,
}

impl Folder {
    pub fn open(path: &Path) -> anyhow::Result<Arc<Self>> {
        fs::create_dir_all(path)?;
        let lock = File::create(path.join("lock"))?;
        lock.try_lock().context("another ALSE is using it")?;
        Ok(Arc::new(Self { path: path.to_owned(), _lock: lock }))
    }

    pub fn file(self: &Arc<Self>, service: &str) -> Box<dyn Store> {
        Box::new(StateFile { path: self.path.join(format!("{service}.json.gz")), _folder: Arc::clone(self) })
    }
}

#[async_trait]
impl Store for StateFile {
    fn place(&self) -> String {
        self.path.display().to_string()
    }

    async fn read(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.path.clone();
        Ok(spawn_blocking(move || files::read_if_present(&path)).await??)
    }

    async fn write(&self, bytes: Vec<u8>) -> anyhow::Result<()> {
        let path = self.path.clone();
        Ok(spawn_blocking(move || files::replace(&path, &bytes)).await??)
    }
}
