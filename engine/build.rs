//! Hashes the sources for the keys of the cache, and lists the files that `engine init` writes.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// These only read finished results, and no step imports them. An edit there leaves the cache valid.
const NOT_HASHED: [&str; 3] = ["engine/python", "engine/src/cli", "engine/src/report"];

fn main() {
    let mut hasher = DefaultHasher::new();
    let crates =
        fs::read_dir("engine").unwrap().map(|entry| entry.unwrap().path().join("src")).filter(|path| path.exists());
    let folders: BTreeSet<PathBuf> = crates.chain(["engine/src".into(), "Cargo.lock".into()]).collect();
    let sources = folders.into_iter().flat_map(|folder| files_in(&watched(folder), 8));
    for file in sources.filter(|file| !NOT_HASHED.iter().any(|folder| file.starts_with(folder))) {
        fs::read(file).unwrap().hash(&mut hasher);
    }
    println!("cargo::rustc-env=ENGINE_CODE={:016x}", hasher.finish());

    // The folders under `datasets/` are users' data, which is neither listed nor watched.
    let datasets = files_in(Path::new("datasets"), 1).into_iter().filter(|file| has_ending(file, &["toml"]));
    let experiments = files_in(&watched("experiments"), 3).into_iter();
    let mut list = String::from("&[");
    for file in datasets.chain(experiments.filter(|file| has_ending(file, &["toml", "rhai", "csv"]))) {
        write!(list, "({file:?}, include_str!({:?})),", file.canonicalize().unwrap()).unwrap();
    }
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("bundled.rs"), list + "]").unwrap();
}

fn watched(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    println!("cargo::rerun-if-changed={}", path.display());
    path
}

fn has_ending(file: &Path, endings: &[&str]) -> bool {
    file.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
}

/// The files at or under `path`, sorted, without hidden ones.
fn files_in(path: &Path, depth: usize) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut files: Vec<_> = visible.flat_map(|entry| files_in(&entry.path(), depth - 1)).collect();
    files.sort();
    files
}
