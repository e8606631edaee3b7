//! Whether what a run writes will fit on its disks.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use anyhow::{Result, ensure};
use engine_runtime::{files, units};

/// Left over for the trainings, the tables and the report.
const SPARE_BYTES: u64 = 10_000_000;

/// Fails unless `features` bytes fit in `cache`, and `models` bytes in `results`.
pub fn ensure_space(cache: &Path, features: u64, results: &Path, models: u64) -> Result<()> {
    let free = files::free_bytes(cache).unwrap_or(u64::MAX);
    ensure!(
        features == 0 || features + SPARE_BYTES <= free,
        "the features need {}, but the disk of {} has {} free\n\
             hint: set `backbone.projection`, lower `augment.views` or set `data.limit`, use another --cache-dir, \
             or see `engine cache --help`",
        units::bytes(features),
        cache.display(),
        units::bytes(free)
    );
    let taken = if disk(cache) == disk(results) { features } else { 0 };
    let free = files::free_bytes(results).unwrap_or(u64::MAX).saturating_sub(taken);
    ensure!(
        models == 0 || models + SPARE_BYTES <= free,
        "the models need at least {}, but the disk of {} has {} free for them\n\
             hint: use another --out, or set `final.top = 0` to write no models",
        units::bytes(models),
        results.display(),
        units::bytes(free)
    );
    Ok(())
}

/// The file system of a folder that may not exist yet.
fn disk(folder: &Path) -> Option<u64> {
    path::absolute(folder).ok()?.ancestors().find_map(|folder| Some(folder.metadata().ok()?.dev()))
}
