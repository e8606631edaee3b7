//! How the winner moves with each thing that differs between cells.

use super::overview::winner_fields;
use super::{VAL_MAE, dodge};
use crate::report::study::{Cell, Field, Study, group, setting_text};
use crate::report::{Axis, Chart, Colour, Entry, Estimate, Plot, Section, Table};
use crate::results::SummaryRow;

/// The thesis' studies: a key, the name of its figure and table, and a title. They are found by their settings,
/// whether a sweep, a case or another folder changed them.
const STUDIES: [(&str, &str, &str); 3] = [
    (LAYER, "layers", "Extraction layers"),
    (OPTIMIZER, "optimizers", "Optimisers"),
    ("fitness.w", "ablation-w", "The weight of FLOPs"),
];
const LAYER: &str = "backbone.layer";
const OPTIMIZER: &str = "optimizer.kind";

/// Table 6.3 of Matak 2020: validation MAE and its spread on FaceNet.
const THESIS_LAYERS: [(&str, f64, f64); 9] = [
    ("A3", 4.153, 0.049),
    ("A5", 3.998, 0.036),
    ("B1", 4.018, 0.060),
    ("B3", 3.967, 0.031),
    ("B5", 3.920, 0.047),
    ("B7", 3.889, 0.097),
    ("B10", 3.793, 0.024),
    ("C1", 4.031, 0.028),
    ("C3", 4.105, 0.023),
];

type Measure = fn(&SummaryRow) -> Option<f64>;

/// A key, and the cells at each of its values.
struct Factor<'a> {
    key: &'a str,
    levels: Vec<(String, Vec<&'a Cell<'a>>)>,
}

impl<'a> Factor<'a> {
    /// `None` unless it takes several values.
    fn new(study: &'a Study, key: &'a str, value: impl Fn(&Cell) -> String) -> Option<Self> {
        let cells = study.cells.iter().filter(|cell| cell.winners().next().is_some() && !value(cell).is_empty());
        let mut levels = group(cells, |cell| value(cell));
        let number = |level: &str| level.parse::<f64>().ok();
        if levels.iter().all(|(level, _)| number(level).is_some()) {
            levels.sort_by(|a, b| number(&a.0).unwrap_or_default().total_cmp(&number(&b.0).unwrap_or_default()));
        }
        (levels.len() > 1).then_some(Self { key, levels })
    }

    /// Whether the study's key of this index only ever changes together with this factor.
    fn decides(&self, key: usize) -> bool {
        self.levels.iter().all(|(_, cells)| cells.iter().all(|cell| cell.values[key] == cells[0].values[key]))
    }
}

pub(super) fn sections(study: &Study) -> Vec<Section> {
    let mut sections = Vec::new();
    let mut covered = vec![false; study.keys.len()];
    for (key, name, title) in STUDIES {
        if let Some(factor) = Factor::new(study, key, |cell| setting_text(cell.setting(key))) {
            covered.iter_mut().enumerate().for_each(|(index, covered)| *covered |= factor.decides(index));
            let mut section = Section::new(title);
            figure(study, &factor, name, &mut section);
            section.table(table(study, &factor, name));
            sections.push(section);
        }
    }
    let mut others = Section::new("Sweep");
    for (index, key) in study.keys.iter().enumerate().filter(|&(index, _)| !covered[index]) {
        if let Some(factor) = Factor::new(study, key, |cell| cell.values[index].clone()) {
            figure(study, &factor, &format!("sweep-{key}"), &mut others);
        }
    }
    sections.push(others);
    sections
}

fn figure(study: &Study, factor: &Factor, name: &str, section: &mut Section) {
    let is_other: Vec<bool> = (0..study.keys.len()).map(|key| !factor.decides(key)).collect();
    let placed =
        || factor.levels.iter().enumerate().flat_map(|(x, (_, cells))| cells.iter().map(move |cell| (x, *cell)));
    let mut series = group(placed(), |(_, cell)| study.partial_label(cell, |key| is_other[key]));
    let mut note = study.repeats_note();
    if series.len() > Colour::DISTINCT {
        series = vec![(String::new(), placed().collect())];
        note = "Mean ± standard deviation over the repeats and over the values of all other keys.".to_owned();
    }

    let levels: Vec<String> = factor.levels.iter().map(|(level, _)| level.clone()).collect();
    let is_ordered = factor.key == LAYER || levels.iter().all(|level| level.parse::<f64>().is_ok());
    let plot = |(label, measure): (&str, Measure)| {
        let mut plot = Plot::new(Axis::categories(factor.key, levels.clone()), Axis::linear(label));
        for (index, (_, cells)) in series.iter().enumerate() {
            let estimate = |(x, cells): (usize, Vec<&(usize, &Cell)>)| {
                let values = cells.iter().flat_map(|(_, cell)| cell.winners()).filter_map(measure);
                Some((x as f64 + dodge(index, series.len()), Estimate::of(values)?))
            };
            let estimates: Vec<_> = group(cells, |(x, _)| *x).into_iter().filter_map(estimate).collect();
            let draw = if is_ordered { Plot::series } else { Plot::estimates };
            draw(&mut plot, Colour::series(index), &estimates);
        }
        plot
    };
    let first: (&str, Measure) = match factor.key {
        OPTIMIZER => ("Fitness", |winner| Some(winner.fitness)),
        _ => (VAL_MAE, |winner| Some(winner.val_mae)),
    };
    let last: (&str, Measure) = match factor.key {
        LAYER => ("MFLOPs with the backbone", |winner| Some(winner.total_mflops)),
        _ => ("MB of the head", |winner| Some(winner.head_mb)),
    };
    let measures = [first, ("MFLOPs of the head", |winner| Some(winner.mflops)), last];
    let chart = Chart::new(measures.map(plot)).series_legend(series.iter().map(|(label, _)| label));
    section.figure(name, format!("The winner against {}. {note}", factor.key), chart.svg());
}

fn table(study: &Study, factor: &Factor, name: &str) -> Table {
    let row = |level: &String, cell: &Cell| -> Vec<Field> {
        let winners: Vec<_> = cell.winners().collect();
        let mean = |value: fn(&SummaryRow) -> f64| Entry::mean(winners.iter().copied().map(value), 0);
        let particular = match factor.key {
            LAYER => {
                vec![("Total MFLOPs", mean(|winner| winner.total_mflops)), ("Thesis (published)", thesis_error(cell))]
            }
            OPTIMIZER => {
                vec![("Trials", mean(|winner| winner.trials as f64)), ("Samples", mean(|winner| winner.samples as f64))]
            }
            _ => vec![("Parameters", mean(|winner| winner.params as f64))],
        };
        let mut row = study.row(cell, winner_fields(&winners).into_iter().chain(particular));
        row.retain(|(column, _)| column != factor.key);
        row.insert(0, (factor.key.to_owned(), Entry::text(level)));
        row
    };
    let remark = match factor.key {
        LAYER => {
            "The thesis trained on all of 300W-LP and validated on a split of its own, so compare orders, not values."
        }
        OPTIMIZER => "Samples are those that the search trained on, cached or not.",
        _ => "Fitness cannot be compared between values of w.",
    };
    let caption =
        format!("The winner for each {}. Errors are in degrees. {remark} {}", factor.key, study.repeats_note());
    Table::new(name, caption, factor.levels.iter().flat_map(|(level, cells)| cells.iter().map(|cell| row(level, cell))))
}

fn thesis_error(cell: &Cell) -> Entry {
    match THESIS_LAYERS.iter().find(|(layer, ..)| cell.setting(LAYER) == *layer) {
        Some(&(_, mean, spread)) if cell.setting("backbone.model") == "facenet" => {
            Entry::Number(Estimate { mean, spread: Some(spread) }, 3)
        }
        _ => Entry::Missing,
    }
}
