//! The best model's answers beside the labels: numbers against the true ones, or a confusion matrix.

use std::collections::HashMap;

use engine_runtime::collections::distinct;
use engine_task::Task;

use crate::report::chart::{Axis, Chart, Colour, Matrix, Plot};
use crate::report::markup::slug;
use crate::report::page::Section;
use crate::report::scoring::label_and_answer;
use crate::report::study::{Study, Test};
use crate::report::table::{Entry, Table};
use crate::results::text_of;

const MAX_DOTS: usize = 2000;
const MAX_PLOTS: usize = 8;
/// What a column of a paper has room for.
const MAX_CLASSES: usize = 12;

pub(super) fn add(study: &Study, section: &mut Section) {
    let Some((_, run, _)) = study.best() else { return };
    let tests: Vec<_> = run.winners_tests().collect();
    match study.task {
        Task::Regression { .. } if !tests.is_empty() => against_true(&tests, &study.task.names(), section),
        Task::Classification { .. } => {
            for test in &tests {
                let name = if tests.len() == 1 { "confusion".to_owned() } else { format!("confusion-{}", test.set) };
                confusion(test, &study.task.names()[0], &name, section);
            }
        }
        _ => {}
    }
}

fn against_true(tests: &[&Test], targets: &[String], section: &mut Section) {
    let plot = |(test, target): (&Test, &String)| {
        let rows = test.predictions.iter().step_by(test.predictions.len().div_ceil(MAX_DOTS).max(1));
        let points: Vec<_> = rows.filter_map(|row| label_and_answer(row, target)).collect();
        let mut plot = Plot::new(Axis::linear(format!("True {target}")), Axis::linear(format!("Predicted {target}")));
        let ends = [f64::min, f64::max].map(|end| points.iter().flatten().copied().reduce(end));
        plot.dots(Colour::series(0), 1.1, points);
        plot.thin_line(Colour::INK, ends.into_iter().flatten().map(|end| [end, end]));
        plot.titled(&test.set)
    };
    let pairs = tests.iter().flat_map(|&test| targets.iter().map(move |target| (test, target)));
    let mut caption =
        "The best model's answer for each test image against its label. Right answers lie on the line.".to_owned();
    if tests.len() * targets.len() > MAX_PLOTS || tests.iter().any(|test| test.predictions.len() > MAX_DOTS) {
        caption += &format!(" At most {MAX_PLOTS} plots of {MAX_DOTS} images are shown.");
    }
    section.figure("predicted-against-true", caption, &Chart::new(pairs.take(MAX_PLOTS).map(plot)));
}

fn confusion(test: &Test, column: &str, name: &str, section: &mut Section) {
    let columns = [format!("true_{column}"), column.to_owned()];
    let pairs = test.predictions.iter().map(|row| columns.each_ref().map(|name| row.extra.get(name).map(text_of)));
    let pairs: Vec<[String; 2]> = pairs.filter_map(|[truth, answer]| Some([truth?, answer?])).collect();
    let mut names = distinct(pairs.iter().flatten().cloned());
    let mut caption = format!("The best model's answers on {}, with a row for each true class.", test.set);
    let has_others = names.len() > MAX_CLASSES;
    if has_others {
        let mut mistakes: HashMap<&String, isize> = HashMap::new();
        pairs
            .iter()
            .filter(|[truth, answer]| truth != answer)
            .flatten()
            .for_each(|name| *mistakes.entry(name).or_default() += 1);
        names.sort_by_key(|name| -mistakes.get(name).unwrap_or(&0));
        caption +=
            &format!(" Of {} classes, the {} that are in the most mistakes are named.", names.len(), MAX_CLASSES - 1);
        names.truncate(MAX_CLASSES - 1);
    }
    names.sort_by_key(|name| name.to_lowercase());
    let named = names.len();
    names.extend(has_others.then(|| "(others)".to_owned()));
    let mut counts = vec![vec![0; names.len()]; names.len()];
    for pair in &pairs {
        let [truth, answer] =
            pair.each_ref().map(|class| names[..named].iter().position(|name| name == class).unwrap_or(named));
        counts[truth][answer] += 1;
    }
    let row = |(class, counts): (&String, &Vec<usize>)| {
        let answers = names.iter().map(String::as_str).zip(counts.iter().copied().map(Entry::count));
        [("True class", Entry::text(class))].into_iter().chain(answers).collect()
    };
    let table = Table::new(&slug(name), format!("{caption} Numbers are images."), names.iter().zip(&counts).map(row));
    section.figure(name, format!("{caption} Numbers are percent of the row."), &Matrix { names, counts });
    section.table(table);
}
