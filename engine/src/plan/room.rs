//! Whether what a run writes will fit on its disks.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use anyhow::{Result, ensure};
use engine_runtime::{files, units};

use super::Plan;
use crate::jobs::Workshop;
use crate::stages::Stage;

/// Left over for the trainings, the tables and the report.
const SPARE_BYTES: u64 = 10_000_000;

impl Plan {
    /// Fails if the missing features will not fit in the cache, or the models in `results`. Gives the features' bytes.
    pub fn ensure_room(&self, workshop: &Workshop, results: &Path) -> Result<u64> {
        let (cache, features) = (workshop.store.folder(), self.missing_features(workshop));
        let free = files::free_bytes(cache).unwrap_or(u64::MAX);
        ensure!(
            features == 0 || features + SPARE_BYTES <= free,
            "the features need {}, but the disk of {} has {} free\n\
             hint: lower `augment.views` or set `data.limit`, use another --cache-dir, or see `engine cache --help`",
            units::bytes(features),
            cache.display(),
            units::bytes(free)
        );
        let taken = if disk(cache) == disk(results) { features } else { 0 };
        let free = files::free_bytes(results).unwrap_or(u64::MAX).saturating_sub(taken);
        ensure!(
            self.model_bytes == 0 || self.model_bytes + SPARE_BYTES <= free,
            "the models need at least {}, but the disk of {} has {} free for them\n\
             hint: use another --out, or set `final.top = 0` to write no models",
            units::bytes(self.model_bytes),
            results.display(),
            units::bytes(free)
        );
        Ok(features)
    }

    fn missing_features(&self, workshop: &Workshop) -> u64 {
        let features = self.graph.node_weights().filter_map(|node| match &node.stage {
            Stage::Features(features) => Some(features.jobs()),
            _ => None,
        });
        features.flatten().map(|job| job.missing_bytes(workshop)).sum()
    }
}

/// The file system of a folder that may not exist yet.
fn disk(folder: &Path) -> Option<u64> {
    path::absolute(folder).ok()?.ancestors().find_map(|folder| Some(folder.metadata().ok()?.dev()))
}
