//! Where a service's state is kept, and its format. `docs/state.md` describes both.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alse_scale::Memory;
use anyhow::{Context, ensure};
use async_trait::async_trait;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    version: u32,
    /// What demand was measured in, and what capacity was judged by. What was learned holds only for the same.
    pub(crate) demand: String,
    pub(crate) target: String,
    pub(crate) memory: Memory,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl State {
    pub(crate) fn new(demand: String, target: String, memory: Memory) -> Self {
        Self { version: VERSION, demand, target, memory }
    }

    pub(crate) fn encode(&self) -> anyhow::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&serde_json::to_vec(self)?)?;
        Ok(gzip.finish()?)
    }

    pub(crate) fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut json = Vec::new();
        GzDecoder::new(bytes).take(MAX_BYTES).read_to_end(&mut json).context("it is cut short or damaged")?;
        let Versioned { version } = serde_json::from_slice(&json).context("it is not ALSE's state")?;
        ensure!(
            version <= VERSION,
            "it has format {version}, from a newer ALSE, and this one reads up to {VERSION}"
        );
        serde_json::from_slice(&json).context("it is damaged")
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
    folder: Arc<Folder>,
}

impl Folder {
    pub fn open(path: &Path) -> anyhow::Result<Arc<Self>> {
        fs::create_dir_all(path)?;
        let lock = File::create(path.join("lock"))?;
        lock.try_lock().context("another ALSE is using it")?;
        Ok(Arc::new(Self { path: path.to_owned(), _lock: lock }))
    }

    pub fn file(self: &Arc<Self>, service: &str) -> Box<dyn Store> {
        Box::new(StateFile { path: self.path.join(format!("{service}.json.gz")), folder: Arc::clone(self) })
    }
}

#[async_trait]
impl Store for StateFile {
    fn place(&self) -> String {
        self.path.display().to_string()
    }

    async fn read(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.path.clone();
        match spawn_blocking(|| fs::read(path)).await? {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(bytes?)),
        }
    }

    async fn write(&self, bytes: Vec<u8>) -> anyhow::Result<()> {
        let (path, folder) = (self.path.clone(), Arc::clone(&self.folder));
        spawn_blocking(move || {
            alse_ops::files::replace(&path, &bytes)?;
            Ok(File::open(&folder.path)?.sync_all()?)
        })
        .await?
    }
}
