//! How the winner moves with each thing that differs between cells.

use engine_runtime::collections::group;
use engine_task::Task;

use super::{SIZES, counted_sizes, dodge, errors_and};
use crate::report::chart::{Axis, Chart, Plot, Style};
use crate::report::column::Column;
use crate::report::page::Section;
use crate::report::record::Record;
use crate::report::study::{Cell, Study, shown};
use crate::report::table::Table;
use crate::report::tabulate::{declare, tabulate};
use crate::spec::report::Rows;

/// One of the thesis' studies. It is found by its key, whether a sweep, a case or another folder changed that.
struct ThesisStudy {
    key: &'static str,
    name: &'static str,
    title: &'static str,
    caption: &'static str,
    /// What its figure and its table give after the errors.
    columns: fn(&Study) -> [&'static str; 2],
}

const LAYER: &str = "backbone.layer";
const STUDIES: [ThesisStudy; 3] = [
    ThesisStudy {
        key: LAYER,
        name: "layers",
        title: "Extraction layers",
        caption: "The winner for each layer of the backbone that the head takes its features from.",
        columns: |_| ["mflops", "total_mflops"],
    },
    ThesisStudy {
        key: "optimizer.kind",
        name: "optimizers",
        title: "Optimisers",
        caption: "The winner of each optimiser.",
        columns: |study| ["fitness", counted_sizes(study)[1]],
    },
    ThesisStudy {
        key: "fitness.w",
        name: "ablation-w",
        title: "The weight of FLOPs",
        caption: "The winner for each w, the weight of FLOPs in the fitness.",
        columns: |study| [1, 0].map(|place| counted_sizes(study)[place]),
    },
];

/// Table 6.3 of Matak 2020: validation MAE and its spread on FaceNet.
const THESIS_LAYERS: [(&str, &str); 9] = [
    ("A3", "4.153 ± 0.049"),
    ("A5", "3.998 ± 0.036"),
    ("B1", "4.018 ± 0.060"),
    ("B3", "3.967 ± 0.031"),
    ("B5", "3.920 ± 0.047"),
    ("B7", "3.889 ± 0.097"),
    ("B10", "3.793 ± 0.024"),
    ("C1", "4.031 ± 0.028"),
    ("C3", "4.105 ± 0.023"),
];
const THESIS: &str = "Thesis (published)";

/// A key, and the cells at each of its values.
struct Factor<'a> {
    key: &'a str,
    levels: Vec<(String, Vec<&'a Cell<'a>>)>,
}

impl<'a> Factor<'a> {
    /// `None` unless it takes several values.
    fn new(study: &'a Study, key: &'a str, value: impl Fn(&Cell) -> String) -> Option<Self> {
        let cells = study.cells.iter().filter(|cell| cell.validation_error().is_some() && !value(cell).is_empty());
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
    let winners: Vec<_> = Record::all(study.runs(), Rows::Summary).into_iter().map(with_thesis_error).collect();
    let mut sections = Vec::new();
    let mut covered = vec![false; study.keys.len()];
    for named in &STUDIES {
        if let Some(factor) = Factor::new(study, named.key, |cell| shown(named.key, cell.setting(named.key))) {
            covered.iter_mut().enumerate().for_each(|(index, covered)| *covered |= factor.decides(index));
            let mut section = Section::new(named.title);
            let (chart, note) = figure(study, &factor, &(named.columns)(study), &winners);
            section.figure(named.name, format!("{} {note}", named.caption), &chart);
            section.table(table(study, named, &winners));
            sections.push(section);
        }
    }
    let mut others = Section::new("Sweep");
    for (index, key) in study.keys.iter().enumerate().filter(|&(index, _)| !covered[index]) {
        if let Some(factor) = Factor::new(study, key, |cell| cell.values[index].clone()) {
            let (chart, note) = figure(study, &factor, &SIZES, &winners);
            others.figure(&format!("sweep-{key}"), format!("The winner for each {key}. {note}"), &chart);
        }
    }
    sections.push(others);
    sections
}

/// With the sentences that explain it.
fn figure(study: &Study, factor: &Factor, more: &[&str], winners: &[Record]) -> (Chart, String) {
    let is_other: Vec<bool> = (0..study.keys.len()).map(|key| !factor.decides(key)).collect();
    let placed =
        || factor.levels.iter().enumerate().flat_map(|(x, (_, cells))| cells.iter().map(move |cell| (x, *cell)));
    let mut series = group(placed(), |(_, cell)| study.partial_label(cell, |key| is_other[key]));
    let mut note = study.repeats_note();
    if series.len() > Style::DISTINCT {
        series = vec![(String::new(), placed().collect())];
        note = "Mean ± standard deviation over the repeats and over the values of all other keys.".to_owned();
    }
    if winners.len() > placed().count() || series.len() == 1 && placed().count() > factor.levels.len() {
        note += " Sizes are the median, with bars for the range.";
    }

    let names = errors_and(study, more);
    let mut columns: Vec<_> =
        names.iter().flat_map(|name| Column::matching(study.task, name, Rows::Summary, winners)).collect();
    columns.retain(|column| !column.numbers(winners).is_empty() && column.is_comparable(winners));
    if !study.has_one_validation_set() {
        note += " Validation errors are left out, since they are from different data.";
    }

    let levels: Vec<String> = factor.levels.iter().map(|(level, _)| level.clone()).collect();
    let is_ordered = factor.key == LAYER || levels.iter().all(|level| level.parse::<f64>().is_ok());
    let plot = |column: &Column| {
        let plot = Plot::new(Axis::categories(factor.key, levels.clone()), Axis::linear(column.heading()));
        let mut plot = plot.titled(column.test_set.clone().unwrap_or_default());
        for (index, (_, cells)) in series.iter().enumerate() {
            let span = |(x, cells): (usize, Vec<&(usize, &Cell)>)| {
                let own = winners.iter().filter(|winner| cells.iter().any(|(_, cell)| cell.has(winner.run)));
                Some((x as f64 + dodge(index, series.len()), column.span(&own.collect::<Vec<_>>())?))
            };
            let spans: Vec<_> = group(cells, |(x, _)| *x).into_iter().filter_map(span).collect();
            let draw = if is_ordered { Plot::series } else { Plot::spans };
            draw(&mut plot, Style::series(index), &spans);
        }
        plot
    };
    (Chart::new(columns.iter().map(plot)).series_legend(series.iter().map(|(label, _)| label)), note)
}

fn table(study: &Study, named: &ThesisStudy, winners: &[Record]) -> Table {
    let (more, remark) = match named.name {
        "layers" if winners.iter().any(|winner| !winner.get(THESIS).is_null()) => (
            &[THESIS][..],
            " The thesis trained on all of 300W-LP and validated on a split of its own, so compare orders, not values.",
        ),
        "optimizers" => (&["trials", "samples"][..], " Samples are those that the search trained on, cached or not."),
        _ => (&[][..], ""),
    };
    let columns = errors_and(study, &[&(named.columns)(study), more].concat());
    let mut declared = declare(study, named.name, &format!("{}{remark}", named.caption), &[], &columns);
    declared.rows.get_or_insert_default().insert(0, named.key.to_owned());
    tabulate(study, &declared, winners)
}

fn with_thesis_error(winner: Record) -> Record {
    match THESIS_LAYERS.iter().find(|(layer, _)| winner.get(LAYER) == *layer) {
        Some(&(_, error)) if winner.get("backbone.model") == "facenet" && winner.run.info.task == Task::default() => {
            winner.with(THESIS, error)
        }
        _ => winner,
    }
}
