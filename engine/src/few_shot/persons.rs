//! Sorting a dataset into persons to train on and persons to test on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use engine_faces::{Sample, subset};
use engine_runtime::units;

use super::folds::gap;
use super::tasks::Pools;
use crate::data::{Copies, Data, Overlap, Part, frame_order};
use crate::spec::few_shot::Name;
use crate::spec::few_shot::Settings;

const MAX_NAMES_SHOWN: usize = 30;

/// One group of a dataset.
pub struct Person {
    pub part: Arc<Part>,
    pub pools: Pools,
}

pub struct Persons {
    pub training: Vec<Person>,
    pub test: Vec<Person>,
}

impl Persons {
    /// `limit` and `seed` take a subset of the training persons' images.
    pub fn new(
        data: &Arc<Data>,
        settings: &Settings,
        limit: Option<usize>,
        seed: u64,
        overlap: Overlap,
    ) -> Result<Self> {
        let samples = &data.dataset.samples;
        let groups = groups(data)?;
        let names: Vec<&str> = groups.iter().map(|(name, _)| *name).collect();
        let tested: Vec<&str> = match &settings.test_persons {
            Some(wanted) => wanted.iter().map(|wanted| find(wanted, &names)).collect::<Result<_>>()?,
            None => names[names.len() - names.len().div_ceil(4)..].to_vec(),
        };
        let (test, mut training): (Vec<_>, Vec<_>) = groups.into_iter().partition(|(name, _)| tested.contains(name));
        ensure!(
            training.len() >= 2,
            "of its {} persons, {} are tested on, which leaves fewer than 2 to train and validate on",
            names.len(),
            test.len()
        );
        let share = limit.map(|limit| limit.div_ceil(training.len()));
        for (indices, share) in training.iter_mut().filter_map(|(_, indices)| Some((indices, share?))) {
            let own: Vec<Sample> = indices.iter().map(|&index| samples[index].clone()).collect();
            *indices = subset(&own, share, seed).into_iter().map(|place| indices[place]).collect();
        }

        let indices = training.iter().chain(&test).flat_map(|(_, indices)| indices).copied();
        let everyone = Part::new(data, indices.collect());
        let copies = Copies::among([&everyone], overlap)?;
        ensure_distinct(&everyone, &copies)?;

        let person = |(name, indices): (&str, Vec<usize>)| {
            let part = Part::new(data, indices);
            let [support, query] = [&settings.support, &settings.query].map(|wanted| pool(&part, wanted));
            let mut pools = Pools { name: name.to_owned(), support: support?, query: query? };
            count_copies_once(&mut pools, &part, &copies);
            if overlap != Overlap::Frames && pools.shared() > 0 {
                part_in_time(&mut pools, &part, settings.most_shots())?;
            }
            pools.check(settings.most_shots())?;
            Ok(Person { part, pools })
        };
        let [training, test] = [training, test].map(|groups| groups.into_iter().map(person).collect::<Result<_>>());
        Ok(Self { training: training?, test: test? })
    }
}

/// Any two persons are on different sides of some fold or of the test, so none may share an image.
fn ensure_distinct(everyone: &Part, copies: &Copies) -> Result<()> {
    let mut seen = HashMap::<_, &Sample>::new();
    for (image, sample) in everyone.images() {
        let mut earlier = copies.of(image).filter_map(|copy| seen.get(&copy));
        if let Some(other) = earlier.find(|other| other.group != sample.group) {
            bail!(
                "two of its persons share an image: {} is a copy of {}\n\
                 hint: give both the same `group`, or take one of the two out",
                sample.name,
                other.name
            );
        }
        seen.insert(image, sample);
    }
    Ok(())
}

/// Leaves only the first of an image's copies in the pools.
fn count_copies_once(pools: &mut Pools, part: &Part, copies: &Copies) {
    let mut kept = HashSet::new();
    let image = |place: usize| part.data.images[part.indices[place]];
    for place in pools.places() {
        if copies.of(image(place)).all(|copy| !kept.contains(&copy)) {
            kept.insert(image(place));
        }
    }
    pools.retain(|place| kept.contains(&image(place)), |place| kept.contains(&image(place)));
}

/// In video, takes support from the earlier frames and queries from the later ones, so that none are neighbours.
fn part_in_time(pools: &mut Pools, part: &Part, shots: usize) -> Result<()> {
    let Some(mut order) = frame_order(part)? else { return Ok(()) };
    let places = pools.places();
    order.retain(|place| places.contains(place));
    let gap = gap(order.len());
    let cut = ((order.len() - gap) / 2).max(shots);
    let earlier: HashSet<_> = order.iter().take(cut).collect();
    let later: HashSet<_> = order.iter().skip(cut + gap).collect();
    pools.retain(|place| earlier.contains(&place), |place| later.contains(&place));
    Ok(())
}

/// All the images of these persons.
pub fn joined(persons: &[Person]) -> Arc<Part> {
    Part::new(&persons[0].part.data, persons.iter().flat_map(|person| person.part.indices.clone()).collect())
}

/// Each group's samples, in the order of the groups' names. An image that a group has twice counts once.
pub fn groups(data: &Data) -> Result<Vec<(&str, Vec<usize>)>> {
    let (mut groups, mut seen) = (BTreeMap::<_, Vec<usize>>::new(), HashSet::new());
    for (index, sample) in data.dataset.samples.iter().enumerate() {
        let name =
            sample.group.as_deref().context("it does not say whose faces it shows\nhint: add a `group` column")?;
        if seen.insert((name, data.images[index])) {
            // The length comes first, so that person 9 is before person 10.
            groups.entry((name.len(), name)).or_default().push(index);
        }
    }
    Ok(groups.into_iter().map(|((_, name), indices)| (name, indices)).collect())
}

pub fn find<'a>(wanted: &Name, names: &[&'a str]) -> Result<&'a str> {
    match names.iter().filter(|name| wanted.is(name)).collect::<Vec<_>>()[..] {
        [name] => Ok(name),
        [] => bail!("it has no person `{wanted}`\nhint: its persons are {}", listed(names)),
        _ => bail!("several of its persons have the number {wanted}\nhint: write the name in quotes"),
    }
}

pub fn listed(names: &[&str]) -> String {
    units::listed(names, MAX_NAMES_SHOWN)
}

/// The places in `part` of the samples that have the `wanted` values.
fn pool(part: &Part, wanted: &BTreeMap<String, Name>) -> Result<Vec<usize>> {
    for column in wanted.keys() {
        let is_known = part.data.dataset.samples.iter().any(|sample| sample.column(column).is_some());
        ensure!(is_known, "it has no column `{column}` to choose support or query images by");
    }
    let fits =
        |sample: &Sample| wanted.iter().all(|(column, name)| sample.column(column).is_some_and(|own| name.is(own)));
    Ok(part.samples().enumerate().filter(|(_, sample)| fits(sample)).map(|(place, _)| place).collect())
}
