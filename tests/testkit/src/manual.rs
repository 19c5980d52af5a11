//! The pages of the manual.

use std::fs;
use std::path::PathBuf;

/// Every Markdown file at the top of the repository or under `docs`, with its text.
pub fn manual_pages() -> Vec<(PathBuf, String)> {
    let root = crate::in_repository("");
    let (mut folders, mut pages) = (vec![root.clone(), root.join("docs")], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() && folder != root {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push((path.clone(), fs::read_to_string(path).unwrap()));
            }
        }
    }
    pages
}
