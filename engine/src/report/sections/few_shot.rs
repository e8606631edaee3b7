//! The report's sections on few-shot runs.

use std::collections::BTreeMap;

use engine_nn::few_shot::Method;
use engine_runtime::collections::{distinct, group};
use engine_task::statistics::{Estimate, mean};

use super::dodge;
use crate::report::chart::{Axis, Chart, Plot, Style};
use crate::report::page::Section;
use crate::report::study::Source;
use crate::report::table::{Entry, Table};
use crate::results::{EpisodeRow, FewShotRow, PersonRow};

const MAX_PLOTS: usize = 12;

/// The repeats of one sweep cell.
struct FewShotCell<'a> {
    /// Empty if there is no other cell.
    name: String,
    results: Vec<Measured<'a>>,
    /// Of the first repeat.
    episodes: Vec<&'a EpisodeRow>,
}

/// A method on tasks of one size, with each test person's error averaged over the repeats.
struct Measured<'a> {
    rows: Vec<&'a FewShotRow>,
    errors: BTreeMap<&'a str, f64>,
}

pub fn sections(sources: &[Source]) -> Vec<Section> {
    let mut cells: Vec<FewShotCell> = sources.iter().flat_map(|source| cells(source, sources.len() > 1)).collect();
    match &mut cells[..] {
        [] => return Vec::new(),
        [only] => only.name.clear(),
        _ => {}
    }
    vec![errors(&cells), meta_training(&cells), tasks(sources)]
}

fn cells(source: &Source, is_compared: bool) -> Vec<FewShotCell<'_>> {
    let (runs, tables) = (&source.results.manifest.runs, &source.results.tables);
    let cell_of: BTreeMap<&str, &str> = runs.iter().map(|run| (run.name.as_str(), run.cell.as_str())).collect();
    let cell_of = |run: &str| cell_of.get(run).copied().unwrap_or_default();
    let tested = tables.few_shot_persons.iter().filter(|row| row.role == "test");
    let persons =
        BTreeMap::from_iter(group(tested, |row| (cell_of(&row.run), row.method.clone(), row.ways, row.shots)));
    let mut cells = Vec::new();
    for (cell, rows) in group(&tables.few_shot, |row| cell_of(&row.run)) {
        let episodes = tables.episodes.iter().filter(|episode| episode.run == rows[0].run).collect();
        let kinds = group(rows, |row| (cell, row.method.clone(), row.ways, row.shots)).into_iter();
        let results = kinds.filter_map(|(kind, rows)| Some(Measured { rows, errors: means(persons.get(&kind)?) }));
        let name = if is_compared { format!("{}: {cell}", source.name) } else { cell.to_owned() };
        cells.push(FewShotCell { name, results: results.collect(), episodes });
    }
    cells
}

fn means<'a>(rows: &[&'a PersonRow]) -> BTreeMap<&'a str, f64> {
    let persons = group(rows.iter().copied(), |row| row.person.as_str());
    persons.into_iter().filter_map(|(person, rows)| Some((person, mean(rows.iter().map(|row| row.mae))?))).collect()
}

impl Measured<'_> {
    fn row(&self) -> &FewShotRow {
        self.rows[0]
    }

    fn is_plain(&self) -> bool {
        self.row().method == Method::None.to_string()
    }

    fn error(&self) -> Estimate {
        Estimate::interval(&Vec::from_iter(self.errors.values().copied())).expect("there is a person")
    }
}

impl FewShotCell<'_> {
    /// How much lower the error is than with no adaptation, paired by person.
    fn gain(&self, measured: &Measured) -> Option<Estimate> {
        let size = |measured: &Measured| (measured.row().ways, measured.row().shots);
        let plain = self.results.iter().find(|plain| plain.is_plain() && size(plain) == size(measured))?;
        let gains = measured.errors.iter().map(|(person, error)| Some(plain.errors.get(person)? - error));
        Estimate::interval(&gains.collect::<Option<Vec<_>>>()?).filter(|_| !measured.is_plain())
    }

    fn title(&self, ways: usize) -> String {
        let kind = if ways == 1 { "One person".to_owned() } else { format!("{ways} persons together") };
        if self.name.is_empty() { kind } else { format!("{kind}, {}", self.name) }
    }
}

fn errors(cells: &[FewShotCell]) -> Section {
    let mut section = Section::new("Few-shot errors");
    if let [cell] = cells {
        let headlines = headlines(cell);
        let found = Vec::from_iter(headlines.iter().map(|(error, how)| format!("{error} with {how}"))).join(", ");
        section.text(format!("On persons that it has not seen, the model has a mean absolute error (MAE) of {found}."));
        section.headlines(headlines);
    }
    section.text(
        "A task adapts the model to some persons (its ways) from a few labelled images of each (its shots). \
         Every method meets the same tasks of persons that no training or choice has seen. Its setting, and the chosen \
         method, come from validation persons. Each ± is a 95% interval over the test persons. The gain over no \
         adaptation is paired by person, so it is the gain's interval that tells whether a method helps.",
    );
    let rows = cells.iter().flat_map(|cell| cell.results.iter().map(move |measured| table_row(cell, measured)));
    let caption = "Errors on the test persons, in degrees, averaged over any repeats. Each ± is a 95% interval over the \
                   persons, and the gain over no adaptation is paired by person.";
    section.table(Table::new("few-shot", caption, rows));

    let results = || cells.iter().flat_map(|cell| &cell.results);
    let mut plots = Vec::new();
    for cell in cells {
        for (ways, results) in group(&cell.results, |measured| measured.row().ways) {
            let plot = |label| Plot::new(Axis::whole("Shots"), Axis::linear(label)).titled(cell.title(ways));
            let (mut error, mut gain) = (plot("MAE (°)"), plot("Gain over no adaptation (°)"));
            let methods = group(results, |measured| measured.row().method.clone());
            for (place, (method, results)) in methods.iter().enumerate() {
                let shots = |measured: &Measured| measured.row().shots as f64 + dodge(place, methods.len());
                let errors = results.iter().map(|one| (shots(one), Estimate { spread: None, ..one.error() }.into()));
                error.series(style(method), &errors.collect::<Vec<_>>());
                let gains = results.iter().filter_map(|one| Some((shots(one), cell.gain(one)?.into())));
                gain.series(style(method), &gains.collect::<Vec<_>>());
            }
            plots.extend([error, gain]);
        }
    }
    let chart = chart(plots, results().map(|measured| measured.row().method.as_str()));
    section.figure("error-against-shots", "Error against shots, and the paired gain with its 95% interval.", &chart);
    section
}

fn headlines(cell: &FewShotCell) -> Vec<(String, String)> {
    let fewest_ways = || cell.results.iter().filter(|measured| measured.row().ways == cell.results[0].row().ways);
    let headline = |measured: &Measured| {
        let FewShotRow { method, ways, shots, .. } = measured.row();
        let what =
            if measured.is_plain() { "no adaptation".to_owned() } else { format!("{method}, {ways}-way {shots}-shot") };
        (format!("{:.2}°", measured.error().mean), what)
    };
    let chosen = fewest_ways().filter(|measured| measured.row().chosen && !measured.is_plain());
    fewest_ways().find(|measured| measured.is_plain()).into_iter().chain(chosen).map(headline).collect()
}

fn table_row(cell: &FewShotCell, measured: &Measured) -> Vec<(&'static str, Entry)> {
    let row = measured.row();
    let mean =
        |value: fn(&FewShotRow) -> Option<f64>| Entry::number(mean(measured.rows.iter().copied().filter_map(value)), 2);
    let chosen = match measured.rows.iter().filter(|row| row.chosen).count() {
        0 => String::new(),
        count if count == measured.rows.len() => "yes".to_owned(),
        count => format!("{count} of {}", measured.rows.len()),
    };
    vec![
        ("Run", if cell.name.is_empty() { Entry::Missing } else { Entry::text(&cell.name) }),
        ("Ways", Entry::count(row.ways)),
        ("Shots", Entry::count(row.shots)),
        ("Method", Entry::text(&row.method)),
        ("MAE", Entry::mean(Some(measured.error()), 2)),
        ("Gain", Entry::mean(cell.gain(measured), 2)),
        ("Yaw", mean(|row| Some(row.yaw))),
        ("Pitch", mean(|row| Some(row.pitch))),
        ("Roll", mean(|row| row.roll)),
        ("Val. MAE", mean(|row| Some(row.val_mae))),
        ("Chosen", Entry::text(chosen)),
        ("Persons", Entry::count(row.persons)),
        ("Tasks", Entry::count(row.tasks)),
    ]
}

fn meta_training(cells: &[FewShotCell]) -> Section {
    let mut section = Section::new("Meta-training");
    let mut plots = Vec::new();
    for cell in cells {
        for (ways, episodes) in group(cell.episodes.iter().copied(), |row| row.ways) {
            let plot = |label| Plot::new(Axis::whole("Episode"), Axis::linear(label)).titled(cell.title(ways));
            let (mut training, mut test) = (plot("Training loss (°²)"), plot("Test loss (°²)"));
            for (method, rows) in group(episodes, |row| row.method.clone()) {
                training.line(style(&method), rows.iter().map(|row| [row.episode as f64, row.train_loss]));
                test.line(style(&method), rows.iter().filter_map(|row| Some([row.episode as f64, row.test_loss?])));
            }
            plots.extend([training, test]);
        }
    }
    if !plots.is_empty() {
        let methods = cells.iter().flat_map(|cell| &cell.episodes).map(|row| row.method.as_str());
        let caption = "The mean squared error on query images after adaptation: on each episode's training tasks, and \
                       on fixed tasks of the test persons, which steer nothing.";
        section.figure("meta-training", caption, &chart(plots, methods));
    }
    section
}

fn tasks(sources: &[Source]) -> Section {
    let mut section = Section::new("A task");
    let pictures = sources.iter().flat_map(|source| &source.results.tables.pictures);
    for ((kind, task), rows) in group(pictures, |row| (row.kind.as_str(), row.group.as_str())) {
        let caption = match kind {
            "support" => format!("The support images of {task}, with their labels' axes."),
            "query" => {
                format!("Query images of {task}: the label on the left, the answer after adapting on the right.")
            }
            _ => continue,
        };
        section.pictures(caption, rows.into_iter().cloned().collect());
    }
    section
}

fn chart<'a>(plots: Vec<Plot>, methods: impl Iterator<Item = &'a str>) -> Chart {
    let legend = distinct(methods).into_iter().map(|method| (method, style(method)));
    Chart::new(plots.into_iter().take(MAX_PLOTS)).legend(legend)
}

/// A method has the same style in every figure.
fn style(method: &str) -> Style {
    Style::series(Method::ALL.iter().position(|known| known.to_string() == method).unwrap_or(Method::ALL.len()))
}
