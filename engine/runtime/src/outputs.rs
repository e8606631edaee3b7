//! The one way in which commands write among the user's files.
//!
//! A command replaces or removes only the one file that the user named as its output, or a file that its folder's
//! record lists with the content that it still has. It never does either to one of its own inputs.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::files::{self, Draft, write_error};
use crate::inputs::ensure_no_input;
pub use crate::inputs::protect;
use crate::key::Key;

/// Lists the files that commands wrote in its folder. It is also the folder's lock.
pub const RECORD: &str = ".engine";
const RECORD_HEADER: &str = "# The files that engine wrote here. It replaces or removes no others.\n";
/// Holds a set of new files until it is whole.
const STAGING: &str = ".engine-partial";

/// Writes the one file that the user named as a command's output.
pub fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    ensure_no_input(path)?;
    // The rename would put a plain file in the place of a device or a pipe.
    let is_special = fs::metadata(path).is_ok_and(|file| !file.is_file());
    ensure!(!is_special, "{} is not a plain file\nhint: name a file for the output", path.display());
    files::write(path, bytes)
}

/// Writes a file unless its name is taken, and tells whether it did.
pub fn write_if_new(path: &Path, bytes: impl AsRef<[u8]>) -> Result<bool> {
    if path.is_symlink() || path.exists() {
        return Ok(false);
    }
    let mut draft = Draft::beside(path)?;
    draft.append(bytes.as_ref())?;
    draft.finish_if_new()
}

/// A folder that commands write into, and that may hold the user's files too. Names are relative to it.
pub struct Folder {
    path: PathBuf,
    /// Each name with each content that was written under it. The record only grows, and a file is added before it
    /// appears, so it stays true whenever a command is killed.
    record: HashSet<(PathBuf, Key)>,
    _lock: Option<File>,
}

impl Folder {
    /// Creates nothing.
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(!path.is_file(), "{} is a file\nhint: name a folder for the output", path.display());
        let file = path.join(RECORD);
        let text = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        ensure!(
            text.is_empty() || text.starts_with(RECORD_HEADER.as_bytes()),
            "{} is in the way of the record of written files\nhint: move it, or name another folder",
            file.display()
        );
        let record = text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok(Self { path: path.to_owned(), record: record.collect(), _lock: None })
    }

    /// Waits for other commands that hold the folder, and keeps them out until it is dropped.
    pub fn lock(path: &Path) -> Result<Self> {
        let file = Self::open(path)?.record_file().map_err(|error| write_error(path, error))?;
        // Some cluster file systems have no locks. There, two runs must not finish into one folder at the same moment.
        let _ = file.lock();
        Ok(Self { _lock: Some(file), ..Self::open(path)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names that have ever been written, in order.
    pub fn recorded(&self) -> Vec<PathBuf> {
        let names: BTreeSet<_> = self.record.iter().map(|(name, _)| name).collect();
        // The record is a file like any other, and must not lead out of its folder.
        let is_inside = |name: &&PathBuf| name.components().all(|part| matches!(part, Component::Normal(_)));
        names.into_iter().filter(is_inside).cloned().collect()
    }

    /// Whether the file is there, as a command wrote it.
    pub fn owns(&self, name: &Path) -> bool {
        content_of(&self.path.join(name)).is_some_and(|content| self.record.contains(&entry(name, content)))
    }

    /// Fails unless `name` may be written.
    pub fn ensure_free(&self, name: &Path) -> Result<()> {
        let path = self.path.join(name);
        ensure_no_input(&path)?;
        ensure!(
            !path.is_symlink() && !path.exists() || self.owns(name),
            "{} would be overwritten, but engine did not write it, or it has been changed since\n\
             hint: move or delete it, or name another folder for the output",
            path.display()
        );
        Ok(())
    }

    /// A file that has the new content already loses nothing, whoever wrote it.
    fn ensure_free_for(&self, name: &Path, content: Key) -> Result<()> {
        let path = self.path.join(name);
        self.ensure_free(name).or_else(|error| (content_of(&path) == Some(content)).then_some(()).ok_or(error))?;
        ensure_no_input(&path)
    }

    pub fn write(&self, name: &Path, bytes: &[u8]) -> Result<()> {
        let mut draft = self.draft(name)?;
        draft.append(bytes)?;
        self.finish(name, draft)
    }

    /// Starts a file that [`Self::finish`] puts in place.
    pub fn draft(&self, name: &Path) -> Result<Draft> {
        Draft::beside(&self.path.join(name))
    }

    pub fn finish(&self, name: &Path, draft: Draft) -> Result<()> {
        let content = hash(draft.temporary_path())?;
        self.ensure_free_for(name, content)?;
        self.add_to_record(&[entry(name, content)])?;
        draft.finish()
    }

    /// Takes files for a command's own, as they are now.
    pub fn adopt(&mut self, names: &[PathBuf]) -> Result<()> {
        let entries = names.par_iter().filter_map(|name| Some(entry(name, content_of(&self.path.join(name))?)));
        let entries: Vec<_> = entries.collect();
        self.add_to_record(&entries)?;
        self.record.extend(entries);
        Ok(())
    }

    /// Has `fill` write a set of files into an empty folder. The folder must be [locked](Self::lock).
    pub fn stage(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Staged<'_>> {
        let mut staged = Staged { folder: self, path: self.path.join(STAGING), files: Vec::new() };
        files::remove(&staged.path)?;
        fill(&staged.path)?;
        let found = WalkDir::new(&staged.path).sort_by_file_name().into_iter().collect::<Result<Vec<_>, _>>()?;
        let checked = found.par_iter().filter(|file| file.file_type().is_file()).map(|file| {
            let (name, content) = (file.path().strip_prefix(&staged.path)?, hash(file.path())?);
            self.ensure_free_for(name, content).map(|()| (name.to_owned(), content))
        });
        staged.files = checked.collect::<Result<_>>()?;
        Ok(staged)
    }

    fn record_file(&self) -> io::Result<File> {
        fs::create_dir_all(&self.path)?;
        File::options().create(true).append(true).open(self.path.join(RECORD))
    }

    fn add_to_record(&self, entries: &[(PathBuf, Key)]) -> Result<()> {
        let new = entries.iter().filter(|entry| !self.record.contains(entry)).map(serde_json::to_string);
        let lines: String = new.map(|line| Ok(line? + "\n")).collect::<Result<_>>()?;
        if lines.is_empty() {
            return Ok(());
        }
        let append = || {
            let mut file = self.record_file()?;
            // The line break keeps a line that a full disk has cut off from spoiling the next.
            let header = if file.metadata()?.len() == 0 { RECORD_HEADER } else { "\n" };
            file.write_all(format!("{header}{lines}").as_bytes())?;
            file.sync_data()
        };
        append().map_err(|error| write_error(&self.path.join(RECORD), error))
    }
}

/// A whole set of files, none of which has a file of the user's in its way.
pub struct Staged<'a> {
    folder: &'a Folder,
    path: PathBuf,
    files: Vec<(PathBuf, Key)>,
}

impl Staged<'_> {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the set in the place of the earlier one: the folder's own files for which `is_earlier` holds. The file
    /// `index` goes first and comes last, so that it is there only while a set is whole.
    pub fn replace(self, is_earlier: impl Fn(&Path) -> bool, index: &str) -> Result<()> {
        let folder = self.folder;
        let is_stale = |name: &PathBuf| is_earlier(name) && !self.path.join(name).exists() && folder.owns(name);
        let stale: Vec<_> = folder.recorded().into_iter().filter(is_stale).map(|name| folder.path.join(name)).collect();
        stale.iter().try_for_each(|path| ensure_no_input(path))?;
        folder.add_to_record(&Vec::from_iter(self.files.iter().map(|(name, content)| entry(name, *content))))?;

        let mut names: Vec<_> = self.files.iter().map(|(name, _)| name).collect();
        names.sort_by_key(|name| *name == Path::new(index));
        if names.last().is_some_and(|name| *name == Path::new(index)) {
            files::remove(&folder.path.join(index))?;
        }
        stale.iter().try_for_each(|path| files::remove(path))?;
        names.into_iter().try_for_each(|name| files::rename(&self.path.join(name), &folder.path.join(name)))
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        let _ = files::remove(&self.path);
    }
}

/// A line of the record, which holds only UTF-8.
fn entry(name: &Path, content: Key) -> (PathBuf, Key) {
    (name.to_string_lossy().as_ref().into(), content)
}

/// `None` unless `path` is a plain file.
fn content_of(path: &Path) -> Option<Key> {
    fs::symlink_metadata(path).ok().filter(Metadata::is_file).and_then(|_| hash(path).ok())
}

fn hash(path: &Path) -> Result<Key> {
    Key::of_file(path).with_context(|| format!("cannot read {}", path.display()))
}
