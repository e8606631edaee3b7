//! The content-addressed cache.
//!
//! An entry is one file: its content, then a checksum of the content and the key. It appears by a rename that
//! overwrites nothing, and one that fails its checksum counts as missing. Nothing here needs a lock, so any number of
//! runs, on any number of machines, can share a cache over NFS.

mod hashes;
mod upkeep;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use hashes::Stamp;
use memmap2::{Mmap, MmapOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use upkeep::{Entry, Lease, Pruned, Pruning};

use crate::files::{self, Draft};
use crate::key::Key;

/// The folder of this format version, inside the cache folder.
const FORMAT: &str = "v1";
const CHECKSUM_BYTES: usize = blake3::OUT_LEN;

/// What an entry holds. Each kind has a folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EntryKind {
    /// A shard of a backbone's outputs.
    Features,
    /// The learning curve of one training.
    Trials,
    /// A final training's weights.
    Models,
    /// Predictions and other small results of a stage.
    Results,
    /// File hashes and passed checks, remembered so that they need not be repeated.
    Memos,
}

impl EntryKind {
    pub const ALL: [Self; 5] = [Self::Features, Self::Trials, Self::Models, Self::Results, Self::Memos];
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    /// The cache in `folder`, or else in the user's cache folder. Nothing is created until something is stored.
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let folder = match folder {
            Some(folder) => std::path::absolute(folder).context("--cache-dir is not a usable path")?,
            None => dirs::cache_dir().context("this user has no cache folder\nhint: pass --cache-dir")?.join("engine"),
        };
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where files wait until they are whole, and where other short-lived files go.
    fn scratch(&self) -> PathBuf {
        self.folder.join(FORMAT).join("scratch")
    }

    /// The path for a short-lived folder. If a killed run leaves it behind, it is removed in time.
    pub fn scratch_folder(&self, name: &str) -> PathBuf {
        self.scratch().join(format!("{}{name}", files::TEMPORARY))
    }

    fn kind_folder(&self, kind: EntryKind) -> PathBuf {
        self.folder.join(FORMAT).join(kind.to_string())
    }

    fn path(&self, kind: EntryKind, key: Key) -> PathBuf {
        let name = key.to_string();
        self.kind_folder(kind).join(&name[..2]).join(name)
    }

    /// Whether there is such an entry, without checking it.
    pub fn contains(&self, kind: EntryKind, key: Key) -> bool {
        self.path(kind, key).exists()
    }

    /// Starts an entry that is written piece by piece. If another run finishes the same one first, that one stays: over
    /// NFS, replacing a file takes it away from the machines that have it mapped.
    pub fn create(&self, kind: EntryKind, key: Key) -> Result<Writer> {
        let draft = Draft::new(&self.scratch(), &self.path(kind, key))?;
        let draft = if kind == EntryKind::Memos { draft.unsynced() } else { draft };
        Ok(Writer { draft, replaces: false, hasher: blake3::Hasher::new_keyed(key.as_bytes()) })
    }

    /// Stores an entry that is read whole. One with other content is replaced, as a memo is by a newer one, or a
    /// learning curve that was stopped early by a longer one.
    pub fn write(&self, kind: EntryKind, key: Key, content: &[u8]) -> Result<()> {
        let replaces = self.read(kind, key).is_some_and(|stored| stored != content);
        let mut writer = Writer { replaces, ..self.create(kind, key)? };
        writer.append(content)?;
        writer.finish()
    }

    /// Removes an entry that has turned out to be wrong, or that is not worth its space.
    pub fn forget(&self, kind: EntryKind, key: Key) -> Result<()> {
        files::remove(&self.path(kind, key))
    }

    /// The content of an entry, unless it is missing or damaged.
    pub fn read(&self, kind: EntryKind, key: Key) -> Option<Vec<u8>> {
        let path = self.path(kind, key);
        let mut bytes = Vec::new();
        open(&path).ok()?.read_to_end(&mut bytes).ok()?;
        if !is_intact(&path, key, &bytes) {
            return None;
        }
        bytes.truncate(bytes.len() - CHECKSUM_BYTES);
        // Pruning goes by this time. A cache that cannot be written can still be read.
        let _ = File::options().write(true).open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(bytes)
    }

    pub fn put(&self, kind: EntryKind, key: Key, value: &impl Serialize) -> Result<()> {
        self.write(kind, key, &serde_json::to_vec(value)?)
    }

    pub fn get<T: DeserializeOwned>(&self, kind: EntryKind, key: Key) -> Option<T> {
        serde_json::from_slice(&self.read(kind, key)?).ok()
    }

    /// The stored value, or else the computed one, which is then stored. Also tells whether it was there.
    pub fn remembered<T>(&self, kind: EntryKind, key: Key, compute: impl FnOnce() -> Result<T>) -> Result<(T, bool)>
    where
        T: Serialize + DeserializeOwned,
    {
        if let Some(value) = self.get(kind, key) {
            return Ok((value, true));
        }
        let value = compute()?;
        self.put(kind, key, &value)?;
        Ok((value, false))
    }

    /// Maps the content of a large entry. It is checked only if it has changed since it last passed.
    #[allow(unsafe_code)]
    pub fn map(&self, kind: EntryKind, key: Key) -> Result<Option<Mmap>> {
        let path = self.path(kind, key);
        let attempt = || -> io::Result<Option<Mmap>> {
            let file = open(&path)?;
            let metadata = file.metadata()?;
            let stamp = Stamp::of(&metadata);
            // SAFETY: an entry is never written in place, and pruning spares those that a run uses.
            let map = |length: u64| unsafe { MmapOptions::new().len(length as usize).map(&file) };
            if self.read(EntryKind::Memos, key).as_deref() != Some(bytemuck::bytes_of(&stamp)) {
                let settled = stamp.is_settled();
                if !is_intact(&path, key, &map(metadata.len())?) {
                    return Ok(None);
                }
                // A check may only be remembered for content that a power cut can no longer take.
                if settled && file.sync_data().is_ok() {
                    let _ = self.write(EntryKind::Memos, key, bytemuck::bytes_of(&stamp));
                }
            }
            map(metadata.len() - CHECKSUM_BYTES as u64).map(Some)
        };
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            mapped => mapped.with_context(|| format!("cannot map {}", path.display())),
        }
    }
}

/// An NFS client remembers that a file was missing until its folder is opened again, so a miss is asked twice.
fn open(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|_| {
        let folders: Vec<_> = path.ancestors().skip(1).take(3).collect();
        folders.into_iter().rev().try_for_each(|folder| File::open(folder).map(drop))?;
        File::open(path)
    })
}

/// Checks a whole entry, and removes it if it is damaged.
fn is_intact(path: &Path, key: Key, entry: &[u8]) -> bool {
    let checked = entry.split_last_chunk::<CHECKSUM_BYTES>();
    let intact = checked.is_some_and(|(content, checksum)| blake3::keyed_hash(key.as_bytes(), content) == *checksum);
    if !intact {
        tracing::warn!("{} is damaged and will be computed again", path.display());
        let _ = fs::remove_file(path);
    }
    intact
}

/// An entry that appears only once it is finished.
pub struct Writer {
    draft: Draft,
    replaces: bool,
    hasher: blake3::Hasher,
}

impl Writer {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.draft.append(bytes)
    }

    pub fn finish(mut self) -> Result<()> {
        self.draft.append(self.hasher.finalize().as_bytes())?;
        if self.replaces { self.draft.finish() } else { self.draft.finish_if_new().map(drop) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;
    use std::time::Duration;

    use super::*;

    fn store_with_entry() -> (tempfile::TempDir, Store, Key) {
        let folder = tempfile::tempdir().unwrap();
        let (store, key) = (Store::open(Some(folder.path())).unwrap(), Key::of(&"entry"));
        store.write(EntryKind::Features, key, b"content").unwrap();
        (folder, store, key)
    }

    #[test]
    fn a_truncated_or_altered_entry_is_missing() {
        let damages: [fn(&mut Vec<u8>); 3] = [Vec::clear, |bytes| bytes.truncate(35), |bytes| bytes[2] ^= 1];
        for damage in damages {
            let (_folder, store, key) = store_with_entry();
            assert_eq!(store.read(EntryKind::Features, key).unwrap(), b"content");
            let mut bytes = fs::read(store.path(EntryKind::Features, key)).unwrap();
            damage(&mut bytes);
            fs::write(store.path(EntryKind::Features, key), &bytes).unwrap();
            assert_eq!(store.read(EntryKind::Features, key), None);
            fs::write(store.path(EntryKind::Features, key), &bytes).unwrap();
            assert!(store.map(EntryKind::Features, key).unwrap().is_none());
        }
    }

    #[test]
    fn an_entry_that_another_run_has_finished_stays_the_same_file() {
        let (_folder, store, key) = store_with_entry();
        let inode = || fs::metadata(store.path(EntryKind::Features, key)).unwrap().ino();
        let first = inode();
        let mut late = store.create(EntryKind::Features, key).unwrap();
        late.append(b"content").unwrap();
        late.finish().unwrap();
        assert_eq!(inode(), first);
        store.write(EntryKind::Features, key, b"content").unwrap();
        assert_eq!(inode(), first);
        assert_eq!(fs::read_dir(store.scratch()).unwrap().count(), 0);

        for value in [1, 2] {
            store.put(EntryKind::Memos, key, &value).unwrap();
            assert_eq!(store.get(EntryKind::Memos, key), Some(value));
        }
    }

    #[test]
    fn an_entry_under_another_name_is_missing() {
        let (_folder, store, key) = store_with_entry();
        let other = Key::of(&"other");
        store.put(EntryKind::Features, other, &1).unwrap();
        fs::copy(store.path(EntryKind::Features, key), store.path(EntryKind::Features, other)).unwrap();
        assert_eq!(store.read(EntryKind::Features, other), None);
    }

    #[test]
    fn a_remembered_check_does_not_outlive_a_change() {
        let (_folder, store, key) = store_with_entry();
        while !store.contains(EntryKind::Memos, key) {
            std::thread::sleep(Duration::from_millis(10));
            assert_eq!(&store.map(EntryKind::Features, key).unwrap().unwrap()[..], b"content");
        }
        let mut file = File::options().write(true).open(store.path(EntryKind::Features, key)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all(b"C").unwrap();
        file.set_modified(modified).unwrap();
        assert!(store.map(EntryKind::Features, key).unwrap().is_none());
    }
}
