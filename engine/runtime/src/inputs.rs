//! The files that this process has read, which none of its outputs may replace.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use anyhow::{Result, ensure};

/// The same for every path that leads to a file. The time tells it from a later one with the same inode.
type FileId = (u64, u64, i64, i64);

/// Settings, scripts and all that the cache hashes are added as they are read.
static INPUTS: LazyLock<Mutex<HashSet<FileId>>> = LazyLock::new(Mutex::default);

fn file_id(file: &Metadata) -> FileId {
    (file.dev(), file.ino(), file.mtime(), file.mtime_nsec())
}

/// Marks a file as an input of this command, which no output may then replace.
pub fn protect(path: &Path) {
    fs::metadata(path).iter().for_each(protect_file);
}

pub(crate) fn protect_file(file: &Metadata) {
    INPUTS.lock().unwrap().insert(file_id(file));
}

pub(crate) fn ensure_no_input(path: &Path) -> Result<()> {
    ensure!(
        !fs::metadata(path).is_ok_and(|file| INPUTS.lock().unwrap().contains(&file_id(&file))),
        "this command reads {}, and would overwrite it\nhint: name another place for the output",
        path.display()
    );
    Ok(())
}
