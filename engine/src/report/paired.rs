//! Whether a difference between two rows is real.
//!
//! Repeats with the same number share their seeds, and all share the test images, so both are paired. Images of one
//! group, such as a person, are far from independent, so it is the groups that count.

use std::collections::BTreeMap;

use engine_runtime::collections::group;
use engine_task::Task;
use engine_task::statistics::{Estimate, MIN_DRAWS, mean};

use super::column::{Column, ColumnKind};
use super::record::Record;
use super::scoring;
use crate::results::PredictionRow;

pub(super) struct Difference {
    /// With half the width of its 95% interval, unless there are too few repeats or groups.
    pub estimate: Estimate,
    pub repeats: usize,
    /// `None` if the column is not a mean over test images, so that only the seeds count.
    pub groups: Option<usize>,
}

/// For each test group, the sum of its images' scores and their number.
type Sums<'a> = BTreeMap<&'a str, (f64, f64)>;

/// `ours` less `theirs`, over the repeats that both have.
pub(super) fn difference(task: &Task, column: &Column, ours: &[&Record], theirs: &[&Record]) -> Option<Difference> {
    let [ours, theirs] = [ours, theirs].map(|records| {
        let measured = records.iter().copied().filter(|record| record.get(&column.name).is_number());
        BTreeMap::from_iter(group(measured, |record| record.run.info.repeat))
    });
    let pairs: Vec<_> = ours.iter().filter_map(|(repeat, ours)| Some([ours, theirs.get(repeat)?])).collect();
    let value = |records: &Vec<&Record>| mean(column.numbers(records.iter().copied()));
    let differences: Vec<f64> = pairs.iter().filter_map(|[a, b]| Some(value(a)? - value(b)?)).collect();
    let over_seeds = Estimate::interval(&differences)?;

    let by_group = |[ours, theirs]: &[&Vec<&Record>; 2]| {
        let (ours, theirs) = (sums(task, column, ours)?, sums(task, column, theirs)?);
        let differences = ours.values().zip(theirs.values()).map(|(ours, theirs)| (ours.0 - theirs.0, ours.1));
        ours.keys().eq(theirs.keys()).then(|| differences.collect::<Vec<_>>())
    };
    let table = pairs.iter().map(by_group).collect::<Option<Vec<_>>>();
    let (spread, groups) = match table.filter(|table| table.iter().all(|row| row.len() == table[0].len())) {
        Some(table) => (half_width(&table), Some(table[0].len())),
        None => (over_seeds.spread.filter(|_| pairs.len() >= MIN_DRAWS), None),
    };
    Some(Difference { estimate: Estimate { spread, ..over_seeds }, repeats: pairs.len(), groups })
}

/// The mean over the records; `None` if they have no scores of images.
fn sums<'a>(task: &Task, column: &Column, records: &[&Record<'a>]) -> Option<Sums<'a>> {
    let tests = records.iter().flat_map(|record| &record.tests);
    let tests = tests.filter(|test| column.test_set.as_ref().is_none_or(|set| *set == test.set));
    let (mut sums, weight) = (Sums::new(), 1.0 / records.len() as f64);
    for row in
        tests.filter(|_| column.is_tested && column.kind == ColumnKind::Metric).flat_map(|test| &test.predictions)
    {
        if let Some(score) = scoring::score(task, &[row], &column.quantity) {
            let (sum, count) = sums.entry(group_of(row)).or_default();
            (*sum, *count) = (*sum + weight * score, *count + weight);
        }
    }
    (!sums.is_empty()).then_some(sums)
}

/// An image with no group is one of its own.
fn group_of(row: &PredictionRow) -> &str {
    let named = ["group", "person"].into_iter().find_map(|column| row.extra.get(column)?.as_str());
    named.filter(|name| !name.is_empty()).unwrap_or(&row.image)
}

/// Of the interval for the mean over all images. Each seed's row has each group's sum and size.
fn half_width(table: &[Vec<(f64, f64)>]) -> Option<f64> {
    // A group's value is how far it moves the mean, so that large groups weigh as they do in the error itself. A large
    // group also draws the mean towards itself, which the square root makes up for (Bell and McCaffrey's correction).
    let values = |row: &Vec<(f64, f64)>| {
        let (groups, images) = (row.len() as f64, row.iter().map(|(_, size)| size).sum::<f64>());
        let overall = row.iter().map(|(sum, _)| sum).sum::<f64>() / images;
        let pull = |(sum, size): &(f64, f64)| {
            groups * (sum - size * overall) / images * ((1.0 - 1.0 / groups) / (1.0 - size / images)).sqrt()
        };
        let centre = mean(row.iter().map(pull)).unwrap_or_default();
        row.iter().map(|group| overall + pull(group) - centre).collect()
    };
    Estimate::crossed_interval(&table.iter().map(values).collect::<Vec<_>>())?.spread
}

#[cfg(test)]
mod tests {
    use engine_task::random::stream;
    use rand::RngExt;

    use super::*;

    /// How often of 1,000 the interval leaves out zero. `noise` is that of a seed and of a group, beside an image's 1.
    fn false_alarms(seeds: usize, sizes: &[f64], noise: [f64; 2]) -> usize {
        let mut random = stream(0, &format!("{seeds} {sizes:?} {noise:?}"));
        let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
        let mut alarms = 0;
        for _ in 0..1000 {
            // Part of an image's noise is the same for all seeds.
            let of_groups: Vec<f64> =
                sizes.iter().map(|n| n * noise[1] * normal() + 0.5 * n.sqrt() * normal()).collect();
            let row = |_| {
                let of_seed = noise[0] * normal();
                sizes.iter().zip(&of_groups).map(|(&n, own)| (n * of_seed + own + n.sqrt() * normal(), n)).collect()
            };
            let table: Vec<Vec<(f64, f64)>> = (0..seeds).map(row).collect();
            let total = |part: fn(&(f64, f64)) -> f64| table.iter().flatten().map(part).sum::<f64>();
            alarms +=
                usize::from((total(|group| group.0) / total(|group| group.1)).abs() > half_width(&table).unwrap());
        }
        alarms
    }

    #[test]
    fn with_no_true_difference_the_interval_leaves_out_zero_in_one_case_of_twenty() {
        let unequal: Vec<f64> = (1..=20).map(|group| f64::from(5 * group)).collect();
        let designs = [(3, vec![30.0; 15]), (3, vec![1.0; 100]), (5, vec![50.0; 8]), (5, unequal)];
        let mut all = Vec::new();
        for (seeds, sizes) in designs {
            all.push([[0.0, 0.0], [0.3, 0.0], [0.0, 0.3], [0.1, 0.3]].map(|noise| false_alarms(seeds, &sizes, noise)));
        }
        assert!(all.iter().all(|[.., with_both]| (30..=70).contains(with_both)), "{all:?}");
        // Three seeds cannot show that a source of noise is absent, so the rate strays further where one is.
        assert!(all.iter().flatten().all(|alarms| (15..=85).contains(alarms)), "{all:?}");
    }
}
