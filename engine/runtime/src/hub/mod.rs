//! Weights from the Hugging Face hub, in the cache that its own tools use.
//!
//! A model's folder there holds `blobs/ETAG` with a file's content, `snapshots/COMMIT/FILE` as a link to that, and
//! `refs/REVISION` with the commit that a branch or tag stood for.

mod address;
mod client;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use address::{Address, SCHEME};
use anyhow::{Context, Result, anyhow, ensure};
use client::is_sha256;

use crate::files;
use crate::key::Key;
use crate::memo::Memo;
use crate::store::{EntryKind, Store};

/// What an address stands for, wherever the model's branches have moved since.
#[derive(Debug, Clone, Copy)]
pub struct Pin {
    pub commit: &'static str,
    /// Without it, the hub's own word for the file at that commit is taken.
    pub sha256: Option<&'static str>,
}

/// A file on this machine.
#[derive(Debug, Clone)]
pub struct Located {
    pub path: PathBuf,
    /// For a file from the hub, its address at the commit that it is from.
    origin: Option<Address>,
}

pub fn is_hub_address(weights: &str) -> bool {
    weights.starts_with(SCHEME)
}

/// The file that holds `weights`, which is a path or a hub address. A file is downloaded only if the cache has no
/// sound copy, so a run works offline and keeps its weights when the hub's change. `store` remembers passed checks.
pub fn locate(weights: &str, pin: Option<Pin>, store: Option<&Store>) -> Result<Located> {
    if !is_hub_address(weights) {
        ensure!(Path::new(weights).is_file(), "the weights file {weights} does not exist");
        return Ok(Located { path: weights.into(), origin: None });
    }
    let address = Address::parse(weights)?;
    let address = address.at(pin.map_or(&address.revision, |pin| pin.commit));
    Request::new(address, pin.and_then(|pin| pin.sha256), store).locate()
}

impl Located {
    /// Makes sure of a file that this one names by a relative path, from the same commit.
    pub fn fetch_beside(&self, name: &str, store: Option<&Store>) -> Result<()> {
        let Some(origin) = &self.origin else { return Ok(()) };
        let file: PathBuf = Path::new(&origin.file).with_file_name(name.trim_start_matches("./"));
        Request::new(Address { file: file.to_string_lossy().into(), ..origin.clone() }, None, store).locate().map(drop)
    }
}

struct Request<'a> {
    address: Address,
    sha256: Option<&'a str>,
    store: Option<&'a Store>,
    /// The model's folder in the hub's cache.
    folder: PathBuf,
}

impl<'a> Request<'a> {
    fn new(address: Address, sha256: Option<&'a str>, store: Option<&'a Store>) -> Self {
        let folder = client::cache_folder().join(format!("models--{}--{}", address.owner, address.model));
        Self { address, sha256, store, folder }
    }

    /// Checking a large file takes a while, so a process does it once.
    fn locate(&self) -> Result<Located> {
        static LOCATED: LazyLock<Memo<String, Located>> = LazyLock::new(Memo::default);
        LOCATED.get(self.address.url_path(), || self.find_or_download())
    }

    fn find_or_download(&self) -> Result<Located> {
        let revision = &self.address.revision;
        let known = fs::read_to_string(self.folder.join("refs").join(revision));
        let commit = known.as_deref().map_or(&**revision, str::trim);
        // A file that is pinned by its content may come from any commit.
        let others = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let others = others.filter(|_| self.sha256.is_some()).filter_map(|entry| entry.file_name().into_string().ok());
        let cached = [commit.to_owned()].into_iter().chain(others).find(|commit| self.is_sound(commit));

        let commit = cached.map_or_else(|| self.download(), Ok).map_err(|error| {
            anyhow!(
                "cannot download {}: {error:#}\n\
                 hint: run again, or get the file another way and pass --set backbone.weights=FILE",
                self.address
            )
        })?;
        Ok(Located { path: self.snapshot(&commit), origin: Some(self.address.at(&commit)) })
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(&self.address.file)
    }

    /// Whether the cache has the file at `commit`, and not an error page or a cut-off copy in its place.
    fn is_sound(&self, commit: &str) -> bool {
        let file = self.snapshot(commit);
        let Ok(blob) = file.canonicalize() else { return false };
        let name = blob.file_name().unwrap_or_default().to_string_lossy();
        let etag = self.sha256.unwrap_or(&name);
        let memo = self.store.and_then(|store| Some((store, Key::of(&("sound", etag, store.hash_file(&file).ok()?)))));
        if memo.is_some_and(|(store, key)| store.contains(EntryKind::Memos, key)) {
            return true;
        }
        let is_sound = if is_sha256(etag) {
            has_sha256(&blob, etag)
        } else {
            // Only the hub knows the length of a file that is not named by its hash.
            let Ok(metadata) = client::metadata(&self.address.at(commit)) else { return true };
            matches_metadata(&blob, &metadata)
        };
        if let Some((store, key)) = memo.filter(|_| is_sound) {
            // Only time is lost if this cannot be stored.
            let _ = store.write(EntryKind::Memos, key, &[]);
        }
        is_sound
    }

    /// Gives the commit that the file is from.
    fn download(&self) -> Result<String> {
        let mut metadata = client::metadata(&self.address)?;
        if let Some(pinned) = self.sha256 {
            metadata.etag = pinned.to_owned();
        }
        let blob = self.folder.join("blobs").join(&metadata.etag);
        if !matches_metadata(&blob, &metadata) {
            client::download(&self.address, &metadata, &blob)?;
        }
        let link = self.snapshot(&metadata.commit);
        let target = format!("{}blobs/{}", "../".repeat(1 + self.address.file.split('/').count()), metadata.etag);
        replace_link(&link, &target).with_context(|| format!("cannot write {}", link.display()))?;
        if self.address.revision != metadata.commit {
            files::write(&self.folder.join("refs").join(&self.address.revision), &metadata.commit)?;
        }
        Ok(metadata.commit)
    }
}

fn matches_metadata(file: &Path, client::Metadata { etag, bytes, .. }: &client::Metadata) -> bool {
    fs::metadata(file).is_ok_and(|own| own.len() == *bytes) && (!is_sha256(etag) || has_sha256(file, etag))
}

fn has_sha256(file: &Path, expected: &str) -> bool {
    File::open(file).is_ok_and(|file| client::sha256(file, |_| Ok(())).is_ok_and(|hash| hash == expected))
}

fn replace_link(link: &Path, target: &str) -> Result<()> {
    let folder = link.parent().unwrap_or(link);
    fs::create_dir_all(folder)?;
    let new = tempfile::Builder::new().make_in(folder, |path| std::os::unix::fs::symlink(target, path))?;
    Ok(new.into_temp_path().persist(link)?)
}
