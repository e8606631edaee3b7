//! Depth against width: one design, scaled in several ways.

use engine_nn::head::Genome;
use engine_runtime::collections::{distinct, group};

use super::{dodge, validation_error};
use crate::report::chart::{Axis, Chart, Colour, Plot, Style};
use crate::report::column::REPEATS;
use crate::report::page::Section;
use crate::report::record::Record;
use crate::report::study::Study;
use crate::report::tabulate::{declare, tabulate};

/// Keys that only say which scale a cell has.
const SCALE_KEYS: [&str; 3] = ["case", "optimizer.genomes", "space."];
/// What else sets a trial's cell apart.
const SETTING: &str = "Setting";
const MULTIPLIER: &str = "Multiplier";
const DEPTH: &str = "Depth";
const WIDTH: &str = "Width";

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Depth against width");
    let Some(records) = scales(study) else { return section };
    let error = validation_error(study);

    let multipliers = distinct(records.iter().map(|record| record.text(MULTIPLIER)));
    let plot = |((setting, _), records): ((String, _), Vec<&Record>)| {
        let mut plot =
            Plot::new(Axis::whole("Depth; each point is labelled with its width"), Axis::linear(error.heading()));
        for (index, multiplier) in multipliers.iter().enumerate() {
            let own = records.iter().copied().filter(|record| record.text(MULTIPLIER) == *multiplier);
            let mut spans = Vec::new();
            for (_, trials) in group(own, |record| record.text(DEPTH)) {
                let (Some(depth), Some(span)) = (trials[0].get(DEPTH).as_f64(), error.span(&trials)) else { continue };
                let x = depth + dodge(index, multipliers.len());
                plot.label(Colour::INK, [x, span.centre], trials[0].text(WIDTH));
                spans.push((x, span));
            }
            plot.series(Style::series(index), &spans);
        }
        plot.titled(setting)
    };
    let chart = Chart::new(group(&records, |record| (record.text(SETTING), error.basis(record))).into_iter().map(plot))
        .series_legend(multipliers.iter().map(|multiplier| format!("{multiplier} × FLOPs")));
    let caption = "Spending a multiplier of the head's FLOPs on depth or on width.";
    section.figure("scaling", format!("{caption} {}", study.repeats_note()), &chart);

    let mut table = declare(study, "scaling", caption, &[], &[REPEATS, &error.name, "mflops", "params"]);
    table.rows = Some([SETTING, MULTIPLIER, DEPTH, WIDTH].map(str::to_owned).to_vec());
    section.table(tabulate(study, &table, &records));
    section
}

/// `None` unless the trials differ in depth, and in nothing else but the multiplier.
fn scales<'a>(study: &'a Study<'a>) -> Option<Vec<Record<'a>>> {
    let design = |genome: Genome| Genome { multiplier: 1, depth: 1, ..genome };
    let mut trials: Vec<(Genome, Record)> = Vec::new();
    for cell in &study.cells {
        let label = study.partial_label(cell, |key| !SCALE_KEYS.iter().any(|start| study.keys[key].starts_with(start)));
        for (run, trial) in cell.runs.iter().flat_map(|run| run.finished().map(move |trial| (run, trial))) {
            let genome = Genome::parse(&trial.row.genome, Genome::BASELINE).ok()?;
            if trials.first().is_some_and(|first| design(first.0) != design(genome)) {
                return None;
            }
            let record = Record::new(run, trial.row).with(SETTING, label.as_str()).with(MULTIPLIER, genome.multiplier);
            trials.push((genome, record.with(DEPTH, genome.depth).with(WIDTH, genome.width())));
        }
    }
    trials.sort_by_key(|(genome, _)| (genome.multiplier, genome.depth));
    let varies = trials.iter().any(|(genome, _)| genome.depth != trials[0].0.depth);
    varies.then(|| trials.into_iter().map(|(_, record)| record).collect())
}
