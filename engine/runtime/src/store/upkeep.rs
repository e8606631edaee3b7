//! Listing and pruning the cache, without taking anything from a run that is using it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;
use walkdir::WalkDir;

use super::{EntryKind, Store};
use crate::files;

const LEASE_PREFIX: &str = "lease-";
const HEARTBEAT: Duration = Duration::from_secs(20);
/// A lease that has been silent this long belongs to a run that was killed.
const LEASE_LIFE: Duration = Duration::from_secs(120);
/// Allows for coarse file times, and for a file server's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(10);
/// A half-written file this old belongs to a run that was killed.
const SCRATCH_FILE_LIFE: Duration = Duration::from_secs(3600);
/// Slurm jobs may wait for days, and a reproduction may take as long.
const SCRATCH_FOLDER_LIFE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug)]
pub struct Entry {
    pub kind: EntryKind,
    pub bytes: u64,
    pub last_used: SystemTime,
    path: PathBuf,
}

/// What to remove: entries unused for `older_than`, and then the least recently used until `max_bytes` is left.
#[derive(Debug, Clone, Copy)]
pub struct Pruning {
    pub older_than: Option<Duration>,
    pub max_bytes: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub entries: usize,
    pub bytes: u64,
    /// Entries that would have gone, but that a run in progress has used.
    pub in_use: usize,
}

/// While this lives, pruning spares all that has been used since it was taken.
pub struct Lease {
    path: PathBuf,
    stop: Sender<()>,
    heart: Option<JoinHandle<()>>,
}

impl Lease {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.heart.take().map(JoinHandle::join);
    }
}

impl Store {
    pub fn lease(&self) -> Result<Lease> {
        self.clear_scratch();
        let started = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let file = files::temporary_file(&self.scratch(), &format!("{LEASE_PREFIX}{started}-"))
            .with_context(|| format!("cannot write to the cache in {}", self.folder.display()))?;
        let path = file.path().to_owned();
        let (stop, stopped) = mpsc::channel();
        let heart = thread::spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = fs::write(file.path(), "running");
            }
        });
        Ok(Lease { path, stop, heart: Some(heart) })
    }

    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for kind in EntryKind::ALL {
            for file in WalkDir::new(self.kind_folder(kind)).min_depth(2).max_depth(2).into_iter().flatten() {
                let Ok(metadata) = file.metadata() else { continue };
                let key = file.file_name().to_str().and_then(|name| blake3::Hash::from_hex(name).ok());
                let path = file.into_path();
                // The cache may have been put in a folder that holds other files too.
                if !metadata.is_file() || key.is_none_or(|key| self.path(kind, key.into()) != path) {
                    continue;
                }
                let last_used = self.last_used(kind, &path).unwrap_or(SystemTime::UNIX_EPOCH);
                entries.push(Entry { kind, bytes: metadata.len(), last_used, path });
            }
        }
        entries
    }

    pub fn prune(&self, pruning: Pruning) -> Result<Pruned> {
        self.clear_scratch();
        let mut entries = self.entries();
        let mut left: u64 = entries.iter().map(|entry| entry.bytes).sum();
        let is_old = |entry: &Entry| pruning.older_than.is_some_and(|limit| age(entry.last_used) >= limit);
        // To save space, features go first: they are nearly all of the bytes, and the least of the work.
        entries.sort_by_key(|entry| (!is_old(entry), entry.kind != EntryKind::Features, entry.last_used));

        let oldest_run = self.start_of_oldest_run();
        let mut pruned = Pruned::default();
        for entry in entries {
            if !is_old(&entry) && pruning.max_bytes.is_none_or(|limit| left <= limit) {
                break;
            }
            if oldest_run.is_some_and(|start| self.last_used(entry.kind, &entry.path) >= Some(start)) {
                pruned.in_use += 1;
                continue;
            }
            files::remove(&entry.path)?;
            left -= entry.bytes;
            pruned.entries += 1;
            pruned.bytes += entry.bytes;
        }
        Ok(pruned)
    }

    /// Touching a mapped entry would undo its remembered check, so its use shows on that memo.
    fn last_used(&self, kind: EntryKind, path: &Path) -> Option<SystemTime> {
        let memo = self.kind_folder(EntryKind::Memos).join(path.strip_prefix(self.kind_folder(kind)).ok()?);
        modified(path).max(if kind == EntryKind::Features { modified(&memo) } else { None })
    }

    fn scratch_files(&self) -> impl Iterator<Item = (PathBuf, Duration)> {
        let files = fs::read_dir(self.scratch()).into_iter().flatten().flatten();
        let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(files::TEMPORARY));
        files.filter_map(|file| Some((file.path(), age(modified(&file.path())?))))
    }

    fn start_of_oldest_run(&self) -> Option<SystemTime> {
        let start = |path: PathBuf| {
            let seconds = path.file_name()?.to_str()?.split_once(LEASE_PREFIX)?.1.split('-').next()?.parse().ok()?;
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds).saturating_sub(CLOCK_SLACK))
        };
        self.scratch_files().filter(|(_, age)| *age < LEASE_LIFE).filter_map(|(path, _)| start(path)).min()
    }

    fn clear_scratch(&self) {
        for (path, age) in self.scratch_files() {
            if age > if path.is_dir() { SCRATCH_FOLDER_LIFE } else { SCRATCH_FILE_LIFE } {
                let _ = files::remove(&path);
            }
        }
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}
