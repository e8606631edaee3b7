//! Putting results in place, so that a half-written folder never looks whole and other results are never lost.
//!
//! A folder is whole exactly when it has a manifest.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_runtime::files;
use engine_runtime::key::Key;
use engine_runtime::outputs::Folder;

use super::{EXPERIMENT, MANIFEST, Manifest, Tables};

/// Holds the results of other experiments that were once in this folder.
const PREVIOUS: &str = "previous";
const PAGE: &str = "report.html";

/// The files whose names are known before a run.
fn fixed_names() -> impl Iterator<Item = PathBuf> {
    let others = [MANIFEST, PAGE, "best.safetensors", EXPERIMENT, "inputs/settings.json"].map(PathBuf::from);
    Tables::NAMES.iter().map(|table| format!("{table}.parquet").into()).chain(others)
}

fn is_of_report(name: &Path) -> bool {
    [PAGE, "figures", "tables"].iter().any(|part| name.starts_with(part))
}

/// Other commands may have written into the folder too.
fn is_of_results(name: &Path) -> bool {
    let is_in_folder = ["inputs", "models"].iter().any(|folder| name.starts_with(folder));
    is_in_folder || is_of_report(name) || fixed_names().any(|fixed| fixed == name)
}

/// Fails, before any work is done, if results cannot go to `path` or would replace files that no run wrote.
pub fn check_destination(path: &Path) -> Result<()> {
    let folder = lock(path)?;
    let earlier = folder.recorded().into_iter().filter(|name| is_of_results(name));
    BTreeSet::from_iter(earlier.chain(fixed_names())).iter().try_for_each(|name| folder.ensure_free(name))
}

/// Has `fill` write a result folder with the manifest key `key`, and moves it into `path`. If that held other
/// results, they move to the folder that is returned.
pub fn publish(path: &Path, key: Key, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Option<PathBuf>> {
    let folder = lock(path)?;
    let staged = folder.stage(fill)?;
    // Results in a format that this build cannot read are kept too.
    let earlier = Manifest::read(path).map(|earlier| earlier.key).or_else(|_| Key::of_file(&path.join(MANIFEST)));
    let other = earlier.ok().filter(|earlier| *earlier != key);
    let kept = other.map(|other| keep(&folder, &folder.recorded(), other)).transpose()?;
    staged.replace(is_of_results, MANIFEST)?;
    Ok(kept)
}

/// Has `fill` write a report, and puts it in the place of the one in `path`, which may be a result folder.
pub fn publish_report(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    lock(path)?.stage(fill)?.replace(is_of_report, PAGE)
}

/// Results without a record, as release 0.1.0 wrote them, get one. Nothing tells whether their files have been edited
/// since, so they are also kept as they are.
fn lock(path: &Path) -> Result<Folder> {
    let mut folder = Folder::lock(path)?;
    if !folder.recorded().iter().any(|name| name == Path::new(MANIFEST))
        && let Ok(manifest) = Manifest::read(path)
    {
        let names = unrecorded_names(path, &manifest);
        keep(&folder, &names, manifest.key)?;
        folder.adopt(&names)?;
    }
    Ok(folder)
}

/// The files that the results themselves name: in the manifest, the experiment and the report's page.
fn unrecorded_names(path: &Path, manifest: &Manifest) -> Vec<PathBuf> {
    let exists = |name: &String| path.join(name).is_file();
    let models = (1..).map(|number| format!("models/model-{number:03}.safetensors")).take_while(exists);
    let splits = (2..).map(|number| format!("inputs/split-{number}.csv")).take_while(exists);
    let datasets = manifest.data_folders.keys().map(|name| format!("inputs/datasets/{name}.toml"));
    let mut names: Vec<String> = models.chain(splits).chain(datasets).chain(["inputs/split.csv".into()]).collect();

    let [experiment, page] = [EXPERIMENT, PAGE].map(|name| fs::read_to_string(path.join(name)).unwrap_or_default());
    let scripts = experiment.split(['"', '\'']).filter(|text| text.starts_with("fitness/"));
    names.extend(scripts.map(|script| format!("inputs/{script}")));
    for name in page.split(['<', '>']).map(str::trim) {
        if name.starts_with("tables/") {
            names.extend(["md", "tex", "csv"].map(|ending| format!("{name}.{ending}")));
        } else if name.starts_with("figures/") {
            names.push(name.to_owned());
        }
    }
    names.into_iter().filter(|name| !name.contains("../")).map(PathBuf::from).chain(fixed_names()).collect()
}

/// Copies the results with the manifest key `key` to a folder of their own. Hard links make that cheap.
fn keep(folder: &Folder, names: &[PathBuf], key: Key) -> Result<PathBuf> {
    let previous = folder.path().join(PREVIOUS);
    let kept = previous.join(key.short());
    let copy = || {
        fs::create_dir_all(&previous)?;
        let copy = tempfile::Builder::new().prefix(files::TEMPORARY).tempdir_in(&previous)?;
        let root = copy.path().join(PREVIOUS);
        for name in names.iter().filter(|name| is_of_results(name) && folder.path().join(name).is_file()) {
            let (from, to) = (folder.path().join(name), root.join(name));
            if !to.exists() && files::link(&from, &to).is_err() {
                files::write(&to, fs::read(from)?)?;
            }
        }
        files::rename(&root, &kept)
    };
    if !kept.exists() {
        copy().with_context(|| format!("cannot keep the earlier results in {}", kept.display()))?;
    }
    Ok(kept)
}
