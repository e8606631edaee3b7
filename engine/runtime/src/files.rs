//! Reading small text files, and writing files so that a reader sees all of one or none of it.
//!
//! These functions replace whatever is in their way. Among the user's files, write through [`crate::outputs`].

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempPath};

use crate::{inputs, units};

/// Starts the name of every short-lived file and folder, which tells them from the user's.
pub const TEMPORARY: &str = ".partial-";
/// The largest experiment file, dataset file or script.
const MAX_TEXT_BYTES: u64 = 4_000_000;

/// Reads a settings file or a script, in UTF-8 or in the encoding that its byte order mark names.
pub fn read_text(path: &Path) -> Result<String> {
    inputs::protect(path);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_TEXT_BYTES,
        "{} is larger than the limit of {} for settings and scripts",
        path.display(),
        units::bytes(MAX_TEXT_BYTES)
    );
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text\nhint: save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// Replaces the file at `path` in one step.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut draft = Draft::beside(path)?;
    draft.append(bytes.as_ref())?;
    draft.finish()
}

/// A file that appears under its name only when it is finished, and on the disk.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
    is_synced: bool,
}

impl Draft {
    /// The file waits in `scratch`, which must be on the same file system as `path`.
    pub fn new(scratch: &Path, path: &Path) -> Result<Self> {
        let file = temporary_file(scratch, "").map_err(|error| write_error(path, error))?;
        Ok(Self { file, path: path.to_owned(), is_synced: true })
    }

    /// The file waits in the folder that it is for.
    pub fn beside(path: &Path) -> Result<Self> {
        Self::new(path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")), path)
    }

    /// Does not wait for the disk. That suits only a file whose reader checks it, and can do without it.
    pub(crate) fn unsynced(self) -> Self {
        Self { is_synced: false, ..self }
    }

    /// Where another program can write the content.
    pub fn temporary_path(&self) -> &Path {
        self.file.path()
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file().write_all(bytes).map_err(|error| write_error(&self.path, error))
    }

    /// Puts the file in place of whatever has its name.
    pub fn finish(self) -> Result<()> {
        self.finish_with(|file, path| Ok(file.persist(path)?))
    }

    /// Puts the file in place unless its name is taken, and tells whether it did.
    pub fn finish_if_new(self) -> Result<bool> {
        self.finish_with(|file, path| match file.persist_noclobber(path) {
            Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            placed => Ok(placed.map(|()| true)?),
        })
    }

    fn finish_with<T>(self, rename: impl FnOnce(TempPath, &Path) -> io::Result<T>) -> Result<T> {
        let attempt = || {
            // NFS reports a full disk or quota only now, or when the file is closed, where Rust drops the error.
            if self.is_synced {
                self.file.as_file().sync_data()?;
            }
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            // Closing before the rename is what makes NFS show the whole file to other machines.
            rename(self.file.into_temp_path(), &self.path)
        };
        attempt().map_err(|error| write_error(&self.path, error))
    }
}

/// A file that is removed when dropped. Unlike the usual private one, it has a plain file's permissions.
pub fn temporary_file(folder: &Path, purpose: &str) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    let prefix = format!("{TEMPORARY}{purpose}");
    tempfile::Builder::new().prefix(&prefix).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Moves a finished file or folder, and creates the folder that it goes to.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    let renamed = to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(from, to));
    renamed.map_err(|error| write_error(to, error))
}

/// Gives a file a second name, and creates the folder of that name. Not every file system can.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::hard_link(from, to))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// On the disk of a folder that may not exist yet.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    path::absolute(folder).ok()?.ancestors().find_map(|folder| fs4::available_space(folder).ok())
}

pub(crate) fn write_error(path: &Path, error: io::Error) -> anyhow::Error {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let hint = match error.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => {
            "\nhint: free some space (see `engine cache`) and run again; finished work is kept"
        }
        _ => "",
    };
    anyhow::anyhow!("cannot write {}: {error}{hint}", path.display())
}
