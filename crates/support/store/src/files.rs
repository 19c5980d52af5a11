//! The files in which ALSE keeps things.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

/// All or nothing, even through a power cut.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A fixed name, so that what a kill leaves behind is written over and does not pile up.
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    // On a full disk, half a draft takes room that others need. If it cannot be removed, the write's error says why.
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(draft, path)?;
    File::open(folder_of(path))?.sync_all()
}

pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some),
    }
}

/// Finds out before long work, and not after it, that its result could not be kept.
pub fn check_folder(flag: &str, path: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(folder_of(path).is_dir(), "{flag}: there is no folder {}", folder_of(path).display());
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
