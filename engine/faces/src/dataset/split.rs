//! Seeded choices among samples. Each goes by a hash of names, so the samples' order does not matter.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};

use super::Sample;
use engine_task::random::digest;

/// Indices of samples, rising.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
}

/// Holds out `share` of the groups, and at least one, for validation.
pub fn split_by_group<'a>(samples: impl IntoIterator<Item = &'a Sample>, share: f64, seed: u64) -> Result<Split> {
    ensure!(share > 0.0 && share < 1.0, "the share of validation data is {share}, but must be between 0 and 1");
    let group_of = |sample: &'a Sample| {
        sample.group.as_deref().with_context(|| {
            format!(
                "cannot hold out validation data: {} has no group, so images of one person or video could end up on \
                 both sides\nhint: give the table a column `group`, or in the dataset file set `group` to the name of \
                 such a column, or to \"none\" if all images are unrelated",
                sample.name
            )
        })
    };
    let groups: Vec<&str> = samples.into_iter().map(group_of).collect::<Result<_>>()?;
    let mut distinct = Vec::from_iter(BTreeSet::from_iter(groups.iter().copied()));
    ensure!(
        distinct.len() >= 2,
        "cannot hold out validation data: all samples are in one group\n\
         hint: add other persons or photos, or set `data.validation` to a dataset file"
    );
    distinct.sort_by_cached_key(|group| digest(seed, &format!("split\0{group}")));
    let count = ((share * distinct.len() as f64).round() as usize).clamp(1, distinct.len() - 1);
    let held_out: HashSet<&str> = distinct[..count].iter().copied().collect();
    let (validation, train) = (0..groups.len()).partition(|&index| held_out.contains(groups[index]));
    Ok(Split { train, validation })
}

/// The rising indices of at most `limit` samples. A larger limit keeps those of a smaller one.
pub fn subset(samples: &[Sample], limit: usize, seed: u64) -> Vec<usize> {
    let mut indices = Vec::from_iter(0..samples.len());
    indices.sort_by_cached_key(|&index| digest(seed, &format!("subset\0{}", samples[index].name)));
    indices.truncate(limit);
    indices.sort_unstable();
    indices
}
