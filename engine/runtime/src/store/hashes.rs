//! The hashes of users' files, remembered for as long as the files stay untouched.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::{EntryKind, Store};
use crate::inputs;
use crate::key::Key;

/// Changes whenever a file does. Unlike the modification time, the change time cannot be set back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        }
    }

    /// Whether the file system's clock has ticked since the last change. Until then another one could go unnoticed.
    pub fn is_settled(&self) -> bool {
        let tick = Duration::from_millis(if self.changed_nanoseconds == 0 { 2000 } else { 20 });
        let changed = Duration::new(self.changed_seconds.max(0) as u64, self.changed_nanoseconds as u32);
        SystemTime::UNIX_EPOCH + changed + tick < SystemTime::now()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HashMemo {
    stamp: Stamp,
    hash: [u8; 32],
}

impl Store {
    pub fn hash_file(&self, path: &Path) -> Result<Key> {
        Ok(self.hash_files(&[path])?[0])
    }

    /// The hash of each file's content. Only those that have changed since the last call for this list are read.
    pub fn hash_files(&self, paths: &[&Path]) -> Result<Vec<Key>> {
        let (Some(first), Some(last)) = (paths.first(), paths.last()) else { return Ok(Vec::new()) };
        let ends = [first, last].map(|path| std::path::absolute(path).map(|path| format!("{path:?}")).ok());
        let list = Key::of(&("file hashes", ends, paths.len()));
        let memos: Vec<HashMemo> = bytemuck::pod_collect_to_vec(&self.read(EntryKind::Memos, list).unwrap_or_default());
        let known: HashMap<_, _> = memos.iter().map(|memo| (memo.stamp, memo.hash)).collect();

        let hash = |path: &Path| -> io::Result<(HashMemo, bool)> {
            let metadata = fs::metadata(path)?;
            inputs::protect_file(&metadata);
            let stamp = Stamp::of(&metadata);
            let settled = stamp.is_settled();
            let hash = match known.get(&stamp) {
                Some(hash) => *hash,
                None => *Key::of_file(path)?.as_bytes(),
            };
            Ok((HashMemo { stamp, hash }, settled))
        };
        let hashed = paths.par_iter().map(|path| hash(path).with_context(|| format!("cannot read {}", path.display())));
        let hashed: Vec<(HashMemo, bool)> = hashed.collect::<Result<_>>()?;

        let settled: Vec<HashMemo> = hashed.iter().filter(|(_, settled)| *settled).map(|(memo, _)| *memo).collect();
        if settled.iter().any(|memo| !known.contains_key(&memo.stamp)) {
            // Only time is lost if this cannot be stored.
            let _ = self.write(EntryKind::Memos, list, bytemuck::cast_slice(&settled));
        }
        Ok(hashed.iter().map(|(memo, _)| memo.hash.into()).collect())
    }
}
