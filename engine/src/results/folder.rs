//! Putting results in place, so that a half-written folder never looks whole and other results are never lost.
//!
//! A folder is whole exactly when it has a manifest. Only the names in [`owned_names`] are ever touched.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use engine_runtime::files;
use engine_runtime::key::Key;
use walkdir::WalkDir;

use super::{MANIFEST, Manifest, Tables};

/// New results, until they are whole.
const STAGING: &str = ".partial";
/// Marks a folder as a result folder even while it has no manifest, and is locked by whoever writes to it.
const MARKER: &str = ".engine";
/// Holds the results of other experiments that were once in this folder.
const PREVIOUS: &str = "previous";

fn owned_names() -> impl Iterator<Item = String> {
    let others = ["inputs", "models", "figures", "tables", "report.html", "best.safetensors"];
    Tables::NAMES.iter().map(|table| format!("{table}.parquet")).chain(others.map(String::from))
}

/// Fails, before any work is done, if results cannot go to `folder` or would replace files that no run wrote.
pub fn check_destination(folder: &Path) -> Result<()> {
    ensure!(!folder.is_file(), "{} is a file, so the results cannot go there", folder.display());
    if !folder.join(MARKER).exists() && Manifest::read(folder).is_err() {
        let mut names = owned_names().chain([MANIFEST.to_owned()]);
        if let Some(name) = names.find(|name| folder.join(name).exists()) {
            bail!(
                "{} is not a result folder, and the results would replace its `{name}`\nhint: choose another with --out",
                folder.display()
            );
        }
    }
    fs::create_dir_all(folder)
        .and_then(|()| files::temporary_file(folder, "probe-").map(drop))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

/// Has `fill` write a result folder with the manifest key `key`, and moves it into `folder`. If that held other
/// results, they move to the folder that is returned.
pub fn publish(folder: &Path, key: Key, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Option<PathBuf>> {
    check_destination(folder)?;
    let marker = File::create(folder.join(MARKER)).with_context(|| format!("cannot write to {}", folder.display()))?;
    // Some cluster file systems have no locks. There, two runs must not finish into one folder at the same moment.
    let _ = marker.lock();

    let staging = folder.join(STAGING);
    files::remove(&staging)?;
    let published = fill(&staging).and_then(|()| {
        let kept = keep_other_results(folder, &staging, key)?;
        files::remove(&folder.join(MANIFEST))?;
        for name in owned_names().chain([MANIFEST.to_owned()]) {
            files::remove(&folder.join(&name))?;
            if staging.join(&name).exists() {
                rename(&staging.join(&name), &folder.join(&name))?;
            }
        }
        Ok(kept)
    });
    files::remove(&staging)?;
    published
}

fn keep_other_results(folder: &Path, staging: &Path, key: Key) -> Result<Option<PathBuf>> {
    let Ok(old_manifest) = fs::read(folder.join(MANIFEST)) else { return Ok(None) };
    let old_key = Manifest::read(folder).map_or_else(|_| blake3::hash(&old_manifest).into(), |old| old.key);
    if old_key == key {
        return Ok(None);
    }
    let kept = folder.join(PREVIOUS).join(old_key.short());
    if !kept.exists() {
        // Links leave the old folder whole until its copy is.
        let copy = staging.join(PREVIOUS);
        for name in owned_names().chain([MANIFEST.to_owned()]).filter(|name| folder.join(name).exists()) {
            link_tree(folder, &name, &copy).with_context(|| format!("cannot keep {}", folder.join(name).display()))?;
        }
        fs::create_dir_all(folder.join(PREVIOUS))?;
        rename(&copy, &kept)?;
    }
    Ok(Some(kept))
}

fn link_tree(from: &Path, name: &str, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in WalkDir::new(from.join(name)) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)?;
        } else if fs::hard_link(entry.path(), &target).is_err() {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).with_context(|| format!("cannot write {}", to.display()))
}
