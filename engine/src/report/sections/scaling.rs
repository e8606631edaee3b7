//! Depth against width: one design, scaled in several ways.

use engine_nn::head::Genome;

use super::{VAL_MAE, dodge};
use crate::report::study::{Finished, Study, distinct, group};
use crate::report::{Axis, Chart, Colour, Entry, Estimate, Plot, Section, Table};

/// Keys that only say which scale a cell has.
const SCALE_KEYS: [&str; 3] = ["case", "optimizer.genomes", "space."];

struct Scale<'a> {
    /// What else sets its cell apart.
    label: String,
    genome: Genome,
    trials: Vec<Finished<'a>>,
}

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Depth against width");
    let Some(scales) = scales(study) else { return section };
    let error = |scale: &Scale| Estimate::of(scale.trials.iter().map(|trial| trial.val_mae));

    let multipliers = distinct(scales.iter().map(|scale| scale.genome.multiplier));
    let plot = |(label, scales): (String, Vec<&Scale>)| {
        let mut plot = Plot::new(Axis::whole("Depth; each point is labelled with its width"), Axis::linear(VAL_MAE));
        for (index, &multiplier) in multipliers.iter().enumerate() {
            let mut estimates = Vec::new();
            for scale in scales.iter().filter(|scale| scale.genome.multiplier == multiplier) {
                let Some(error) = error(scale) else { continue };
                let depth = scale.genome.depth as f64 + dodge(index, multipliers.len());
                plot.label(Colour::series(index), [depth, error.mean], scale.genome.width().to_string());
                estimates.push((depth, error));
            }
            plot.series(Colour::series(index), &estimates);
        }
        plot.titled(label)
    };
    let chart = Chart::new(group(&scales, |scale| scale.label.clone()).into_iter().map(plot))
        .series_legend(multipliers.iter().map(|multiplier| format!("{multiplier} × FLOPs")));
    let note = study.repeats_note();
    section.figure("scaling", format!("Spending a FLOPs multiplier on depth or on width. {note}"), chart.svg());

    let row = |scale: &Scale| {
        let Scale { label, genome, trials } = scale;
        vec![
            ("Setting", if label.is_empty() { Entry::Missing } else { Entry::text(label) }),
            ("Multiplier", Entry::count(genome.multiplier)),
            ("Depth", Entry::count(genome.depth)),
            ("Width", Entry::count(genome.width())),
            ("n", Entry::count(trials.len())),
            ("Val. MAE", error(scale).map_or(Entry::Missing, |error| Entry::Number(error, 3))),
            ("MFLOPs", Entry::number(trials[0].row.mflops, 2)),
            ("Parameters", Entry::number(trials[0].row.params as f64, 0)),
        ]
    };
    section.table(Table::new(
        "scaling",
        format!("Validation error in degrees at each scale. {note}"),
        scales.iter().map(row),
    ));
    section
}

/// `None` unless the trials differ in depth, and in nothing else but the multiplier.
fn scales<'a>(study: &Study<'a>) -> Option<Vec<Scale<'a>>> {
    let design = |genome: Genome| Genome { multiplier: 1, depth: 1, ..genome };
    let mut trials: Vec<(String, Genome, Finished)> = Vec::new();
    for cell in &study.cells {
        let label = study.partial_label(cell, |key| !SCALE_KEYS.iter().any(|start| study.keys[key].starts_with(start)));
        for trial in cell.finished() {
            let genome = Genome::parse(&trial.row.genome, Genome::BASELINE).ok()?;
            if trials.first().is_some_and(|first| design(first.1) != design(genome)) {
                return None;
            }
            trials.push((label.clone(), genome, trial));
        }
    }
    trials.sort_by_key(|(_, genome, _)| (genome.multiplier, genome.depth));
    let varies = trials.iter().any(|(_, genome, _)| genome.depth != trials[0].1.depth);
    let scale = |((label, genome), trials): (_, Vec<(_, _, Finished<'a>)>)| Scale {
        label,
        genome,
        trials: trials.into_iter().map(|(_, _, trial)| trial).collect(),
    };
    varies.then(|| group(trials, |(label, genome, _)| (label.clone(), *genome)).into_iter().map(scale).collect())
}
