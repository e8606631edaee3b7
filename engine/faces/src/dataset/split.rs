//! Seeded choices among samples. Each goes by a hash of names, so the samples' order does not matter.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use engine_task::random::digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sample;

/// What the data that is trained on and the data that is judged on may have in common. Identical files never may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    /// They may share no group, and no re-saved, resized or mirrored copy of an image.
    #[default]
    None,
    /// They may have groups of the same name, because the same persons are meant to be in both, or because different
    /// persons are numbered alike.
    Groups,
    /// They may share groups, and also near-identical images and neighbouring frames of a video.
    Frames,
}

/// Indices of samples, rising.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitIndices {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
}

/// The group of each sample, which a split cannot do without.
pub fn groups_of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Result<Vec<&'a str>> {
    let group_of = |sample: &'a Sample| {
        sample.group.as_deref().with_context(|| {
            format!(
                "cannot hold out any data: {} has no group, so images of one person or video could end up on \
                 both sides\nhint: give the table a column `group`, or in the dataset file set `group` to the name of \
                 such a column, or to \"none\" if all images are unrelated",
                sample.name
            )
        })
    };
    samples.into_iter().map(group_of).collect()
}

/// Keeps the samples of the groups that lie in a range of all of them.
pub(super) fn keep_part(samples: &mut Vec<Sample>, part: [f64; 2]) -> Result<()> {
    let mut groups = Vec::from_iter(BTreeSet::from_iter(groups_of(&*samples)?));
    groups.sort_by_cached_key(|group| digest(0, &format!("part\0{group}")));
    let [from, to] = part.map(|share| (share * groups.len() as f64).round() as usize);
    ensure!(from < to, "`part` holds none of its {} groups", groups.len());
    let kept: HashSet<String> = groups[from..to].iter().map(|&group| group.to_owned()).collect();
    samples.retain(|sample| sample.group.as_ref().is_some_and(|group| kept.contains(group)));
    Ok(())
}

/// Holds out whole groups for validation, given each sample's group. They have from half to twice `share` of the
/// samples, and leave at least half of the rest.
pub fn split_by_group(groups: &[&str], share: f64, seed: u64) -> Result<SplitIndices> {
    ensure!(share > 0.0 && share < 1.0, "the share of validation data is {share}, but must be between 0 and 1");
    let mut sizes = BTreeMap::<&str, f64>::new();
    groups.iter().for_each(|group| *sizes.entry(group).or_default() += 1.0);
    ensure!(
        sizes.len() >= 2,
        "cannot hold out validation data: all samples are in one group\n\
         hint: add other persons or photos, or set `data.validation` to a dataset file"
    );
    let mut shuffled = Vec::from_iter(sizes.keys().copied());
    shuffled.sort_by_cached_key(|group| digest(seed, &format!("split\0{group}")));
    let share_of = |chosen: &[&str]| chosen.iter().map(|group| sizes[group]).sum::<f64>() / groups.len() as f64;
    let miss = |chosen: &[&str]| (share_of(chosen) - share).abs();

    // That share of the groups will do unless their sizes differ much. Then the samples are counted.
    let count = ((share * shuffled.len() as f64).round() as usize).clamp(1, shuffled.len() - 1);
    let mut lacking = share;
    let fitting = Vec::from_iter(shuffled.iter().copied().filter(|group| {
        let own = share_of(&[group]);
        let fits = own < 2.0 * lacking;
        lacking -= if fits { own } else { 0.0 };
        fits
    }));
    let nearest = shuffled.chunks(1).min_by(|a, b| miss(a).total_cmp(&miss(b))).unwrap_or_default();
    let allowed = share / 2.0..=(2.0 * share).min((1.0 + share) / 2.0);
    let choices = [&shuffled[..count], &fitting, nearest];
    let held_out = choices.into_iter().find(|chosen| allowed.contains(&share_of(chosen))).with_context(|| {
        format!(
            "cannot hold out about {share} of the {} images in whole groups: of the {} groups, the nearest is `{}`, \
             which has {:.2} of them\n\
             hint: add other persons or photos, or set `data.validation` to such a share or to a dataset file",
            groups.len(),
            sizes.len(),
            nearest[0],
            share_of(nearest)
        )
    })?;
    let held_out: HashSet<&str> = held_out.iter().copied().collect();
    let (validation, train) = (0..groups.len()).partition(|&index| held_out.contains(groups[index]));
    Ok(SplitIndices { train, validation })
}

/// The rising indices of at most `limit` samples. A larger limit keeps those of a smaller one.
pub fn subset(samples: &[Sample], limit: usize, seed: u64) -> Vec<usize> {
    let mut indices = Vec::from_iter(0..samples.len());
    indices.sort_by_cached_key(|&index| digest(seed, &format!("subset\0{}", samples[index].name)));
    indices.truncate(limit);
    indices.sort_unstable();
    indices
}
