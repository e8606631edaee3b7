//! Keeps what is trained on apart from what is judged on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_faces::{Format, Sample, canonical};
use engine_runtime::units;
use petgraph::unionfind::UnionFind;

use super::{Copies, Data, Overlap, Part};

/// Fails if `judged`, whose role is `role`, shares images with `trained`, or persons unless `overlap` allows that.
pub fn ensure_apart(trained: &[Arc<Part>], judged: &[Arc<Part>], role: &str, overlap: Overlap) -> Result<()> {
    let copies = Copies::among(trained.iter().chain(judged), overlap)?;
    for (trained, judged) in trained.iter().flat_map(|trained| judged.iter().map(move |judged| (trained, judged))) {
        ensure_no_shared_image(trained, judged, role, &copies)?;
        if overlap == Overlap::None {
            ensure_no_shared_group(trained, judged, role)?;
        }
    }
    Ok(())
}

fn ensure_no_shared_image(trained: &Part, judged: &Part, role: &str, copies: &Copies) -> Result<()> {
    let known: HashMap<_, _> = trained.images().collect();
    let original = |(image, sample)| Some((image, sample, copies.of(image).find(|copy| known.contains_key(copy))?));
    let shared: Vec<(_, &Sample, _)> = judged.images().filter_map(original).collect();
    let Some((image, sample, original)) = shared.first() else { return Ok(()) };
    let (is, or_else) = if image == original {
        ("is", "")
    } else {
        ("is a copy of", ", or set `data.overlap = \"frames\"` if they are frames of a video that you mean to share")
    };
    bail!(
        "the {role} set {} shares {} of its images with the training data: {} {is} {} of {}\n\
         hint: an error measured on images that were trained on means nothing; take them out of one of the two{or_else}",
        judged.data.name(),
        shared.len(),
        sample.name,
        known[original].name,
        trained.data.name()
    )
}

fn ensure_no_shared_group(trained: &Part, judged: &Part, role: &str) -> Result<()> {
    if are_unrelated(&trained.data, &judged.data) {
        return Ok(());
    }
    let (known, tried) = (group_names(trained, &judged.data), group_names(judged, &trained.data));
    let shared = Vec::from_iter(known.intersection(&tried));
    let Some(example) = shared.first() else { return Ok(()) };
    bail!(
        "the {role} set {} shares {} with the training data: `{example}` is also in {}\n\
         hint: an error measured on persons who were trained on is too low, so take them out of one of the two; if you \
         mean to share them, or if different persons merely have the same name, set `data.overlap = \"groups\"`",
        judged.data.name(),
        units::count(shared.len(), "group"),
        trained.data.name()
    )
}

/// Whether the formats prove that equal names are different persons. A table may list the images of any dataset.
fn are_unrelated(first: &Data, second: &Data) -> bool {
    let origins = [first, second].map(|data| (data.file.spec.format, data.file.spec.seed.unwrap_or(0)));
    origins[0] != origins[1] && origins.iter().all(|(format, _)| *format != Format::Csv)
}

/// A test table needs no groups, so without them it is asked for the column that `other` is grouped by, or `person`.
fn group_names(part: &Part, other: &Data) -> BTreeSet<String> {
    if part.data.file.spec.has_unrelated_images() {
        return BTreeSet::new();
    }
    let columns = Vec::from_iter(["group"].into_iter().chain(other.file.spec.group_column()).chain(["person"]));
    let names = part.samples().filter_map(|sample| columns.iter().find_map(|column| sample.column(column)));
    HashSet::<&str>::from_iter(names).into_iter().filter(|name| !name.is_empty()).map(canonical).collect()
}

/// Renames the groups that share an image or a copy of one to the first of their names, so that a split keeps them
/// together. `groups` has that of each sample of `parts`. Gives a sentence about it, if there were any.
pub(super) fn join_groups(parts: &[Arc<Part>], groups: &mut [&str], overlap: Overlap) -> Result<Option<String>> {
    let copies = Copies::among(parts, overlap)?;
    let names = Vec::from_iter(BTreeSet::from_iter(groups.iter().copied()));
    let number = |name: &str| names.partition_point(|other| *other < name);
    let (mut sets, mut seen, mut joins) = (UnionFind::new(names.len()), HashMap::new(), Vec::new());
    for ((image, sample), group) in parts.iter().flat_map(|part| part.images()).zip(groups.iter()) {
        seen.entry(image).or_insert((sample, number(group)));
        for (other, other_group) in copies.of(image).filter_map(|copy| seen.get(&copy)) {
            if sets.union(number(group), *other_group) {
                joins.push((&sample.name, &other.name));
            }
        }
    }
    let mut first_names = HashMap::new();
    let joined = names.iter().enumerate().map(|(at, name)| *first_names.entry(sets.find(at)).or_insert(*name));
    let joined = Vec::from_iter(joined);
    groups.iter_mut().for_each(|group| *group = joined[number(group)]);
    Ok(joins.first().map(|(copy, original)| {
        let (before, after) = (names.len(), first_names.len());
        format!("{before} groups count as {after}, since some share images: {copy} is a copy of {original}")
    }))
}
