//! What was found, in words, then what failed, and each cell's winner.

use engine_nn::head::{Genome, Layout};
use engine_runtime::collections::distinct;
use engine_task::Task;

use super::{SIZES, errors_and};
use crate::report::column::{Column, REPEATS, capitalised};
use crate::report::page::Section;
use crate::report::record::Record;
use crate::report::scoring;
use crate::report::study::{Cell, Run, Study};
use crate::report::table::Digits;
use crate::report::tabulate::{declare, tabulate};
use crate::spec::report::Rows;

const MAX_FAILURES_SHOWN: usize = 10;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Summary");
    if let (Some(cell), Some((best_cell, best, winner))) = (study.headline(), study.best()) {
        findings(study, cell, &mut section);
        section.text(best_model(study, best_cell, best));
        section.text(method(study, &cell.runs[0]));
        section.text(genome(&winner.genome));
    }
    failures(study, &mut section);

    let winners = Record::all(study.runs(), Rows::Summary);
    let has_one_genome = |cell: &Cell| distinct(cell.runs.iter().filter_map(|run| Some(&run.winner?.genome))).len() < 2;
    let has_repeats = study.cells.iter().any(|cell| cell.runs.len() > 1);
    let mut columns = errors_and(study, &SIZES);
    columns.splice(..0, [REPEATS, "genome"].map(str::to_owned));
    columns.retain(|name| name != "genome" || study.cells.iter().all(has_one_genome));
    let caption = "The winners. Sizes are of the whole model.";
    section.table(tabulate(study, &declare(study, "summary", caption, &[], &columns), &winners));
    if has_repeats {
        let columns = [vec!["genome".to_owned()], errors_and(study, &[&["fitness"], &SIZES[..]].concat())].concat();
        let mut runs = declare(study, "runs", "The winner of each repeat.", &["repeat"], &columns);
        runs.bold = Some(false);
        section.table(tabulate(study, &runs, &winners));
    }
    section
}

/// The error, the size and the cost of one cell's winners, as large figures and as sentences.
fn findings(study: &Study, cell: &Cell, section: &mut Section) {
    let winners = Record::all(&cell.runs, Rows::Summary);
    let (run, all) = (winners[0].run, Vec::from_iter(&winners));
    let shown = |column: &Column| column.entry(&all, column.digits(&winners)).shown();
    let error = |column: &Column| format!("{}{}", shown(column), column.unit);
    let column = |name: String| Column::new(study.task, &name, Rows::Summary);
    let (metric, title) = (scoring::headline(study.task), study.task.metric().title);
    let (name, meaning, constant) = match study.task {
        Task::Pose { .. } => (title, "a mean absolute error (MAE)".to_owned(), "always answering zero"),
        Task::Regression { columns } if columns.len() == 1 => {
            (title, format!("a mean absolute error (MAE) in {}", columns[0].name), "the best constant answer")
        }
        Task::Regression { .. } => {
            let meaning =
                "a relative MAE (each column's mean absolute error over the spread of its training labels, averaged)";
            (title, meaning.to_owned(), "the best constant answer")
        }
        Task::Classification { column, .. } => {
            (metric, format!("an accuracy in {column}"), "always the commonest class")
        }
    };
    let name = capitalised(name);

    let (mut headlines, mut errors) = (Vec::new(), Vec::new());
    for test in run.winners_tests() {
        let on_set = |name: &str| column(format!("test_{name}@{}", test.set));
        let (value, images) = (error(&on_set(metric)), Digits::Decimals(0).of(test.row.n as f64));
        let baseline = error(&on_set(&scoring::constant(study.task)));
        errors.push(format!("{value} on the {images} test images of {} ({constant}: {baseline})", test.set));
        headlines.push((value, format!("{name} on {}", test.set)));
    }
    let value = error(&column(format!("val_{metric}")));
    errors.push(format!("{value} in validation"));
    headlines.push((value, format!("{name} in validation")));

    let [size, cost] = SIZES.map(|name| column(name.to_owned()));
    let median =
        |column: &Column| column.span(&all).map(|span| column.digits(&winners).of(span.centre)).unwrap_or_default();
    headlines.push((format!("{} MB", median(&size)), "whole model".to_owned()));
    headlines.push((median(&cost), "MFLOPs for one image".to_owned()));

    let [size, cost] = [&size, &cost].map(shown);
    let subject = match (study.label(cell), winners.len()) {
        (label, 1) if label.is_empty() => "The model that was found has".to_owned(),
        (label, 1) => format!("In the setting {label}, the model that was found has"),
        (label, n) if label.is_empty() => format!("Over {n} repeats, the models that were found have"),
        (label, n) => format!("In the setting {label}, over {n} repeats, the models that were found have"),
    };
    let spreads =
        " Results are the mean ± standard deviation over the repeats, and sizes and costs the median (range).";
    section.text(format!(
        "{subject} {meaning} of {}. The whole model takes {size} MB, and one image costs it {cost} \
         million floating-point operations (MFLOPs), which sets its speed.{}",
        errors.join(", and of "),
        if winners.len() > 1 { spreads } else { "" }
    ));
    section.headlines(headlines);

    let settings = study.cells.iter().filter(|cell| cell.validation_error().is_some());
    let (all, rivals) =
        (settings.clone().count(), settings.filter(|it| it.validation_set() == cell.validation_set()).count());
    if rivals < all {
        section.warning(format!(
            "The {all} settings were validated on different data, and such errors are never ranked. The setting above has \
             the lowest mean validation error of the {rivals} that share the first one's validation set, {}. To rank them \
             all, give them one dataset as data.validation.",
            cell.validation_set()
        ));
    } else if all > 1 {
        section.text(format!(
            "Of the {all} settings, this one has the lowest mean validation error. Test errors choose nothing."
        ));
    }
}

fn best_model(study: &Study, cell: &Cell, run: &Run) -> String {
    let repeat = (cell.runs.len() > 1).then(|| format!("repeat {}", run.info.repeat + 1));
    let which: Vec<String> = [study.label(cell)].into_iter().filter(|label| !label.is_empty()).chain(repeat).collect();
    let among = if study.has_one_validation_set() { String::new() } else { format!(" on {}", run.validation_set) };
    let best = match which.join(", ") {
        only if only.is_empty() => "With one run, that is also the best model".to_owned(),
        which => format!("The best model is the one winner with the lowest validation error{among}: that of {which}"),
    };
    let parts = match run.setting("backbone.model") == "none" {
        true => "A model is one network that starts from pixels. A run trains candidate networks",
        false => {
            "A model is a pretrained backbone with a small network on top, called the head. A run trains candidate heads"
        }
    };
    let is_saved = run.winner.is_some_and(|winner| winner.model.is_some());
    format!(
        "{parts}, and its winner is the one with the lowest fitness, a score that weighs validation error ({}) against cost. {best}{}.",
        study.task.metric().title,
        if is_saved { ", which is saved as best.safetensors" } else { "" }
    )
}

fn method(study: &Study, run: &Run) -> String {
    let text = |key| run.setting(key).as_str().unwrap_or("?");
    let count = |images: usize| Digits::Decimals(0).of(images as f64);
    let (info, datasets) = (
        run.info,
        distinct(
            run.info.train_data.iter().chain(run.info.teacher.iter().flat_map(|teacher| &teacher.labelled)).cloned(),
        )
        .join(" and "),
    );
    let (train, validation) = (count(info.train_images), count(info.validation_images));
    let data = if info.validation_set().split.is_empty() {
        format!(
            "They trained on {train} images of {datasets}, and were validated on {validation} of {}",
            run.validation_set
        )
    } else {
        let all = count(info.train_images + info.validation_images);
        format!("Of {all} images of {datasets}, they trained on {train} and were validated on {validation}")
    };
    let input = match (text("backbone.model"), run.setting("backbone.layer").as_str()) {
        ("none", _) => "as whole networks that start from pixels".to_owned(),
        (model, layer) => format!("on the features of {} of {model}", layer.unwrap_or("several layers")),
    };
    let taught = info.teacher.as_ref().map_or(String::new(), |teacher| {
        format!(
            " The labels of {} images of {} are the answers of the teacher {}, which had learnt from {}; {}.",
            count(teacher.images),
            teacher.labelled.join(" and "),
            teacher.name,
            teacher.learnt_from.join(" and "),
            if teacher.judges { "the validation errors are measured against them" } else { "they judged no candidate" }
        )
    });
    let last = if run.tests.is_empty() { "" } else { "; the winner then trained again on both, and was tested" };
    let manifests = study.sources.iter().map(|source| &source.results.manifest);
    let builds = distinct(manifests.map(|manifest| format!("{} on {}", manifest.engine_version, manifest.numerics)));
    format!(
        "For the figures above, the optimiser {} proposed the candidates, {input}. {data}{last}.{taught} Repeats differ \
         in their training and optimiser seeds, and share the data. Computed by engine {}.",
        text("optimizer.kind"),
        builds.join(" and "),
    )
}

fn genome(text: &str) -> String {
    let parsed = Genome::parse(text, Genome::BASELINE);
    if parsed.as_ref().is_ok_and(|genome| genome.layout == Layout::Stages) {
        return format!(
            "A genome spells out a network: the block type, kernel size, width and depth of each of its four stages, and \
             other choices by name. The best model's is {text}."
        );
    }
    let mut words = format!(
        "A genome spells out a head. Six digits give the types of its blocks, six their kernel sizes and one a \
         multiplier of its FLOPs, in a row or by name; other choices follow by name. The best model's is {text}"
    );
    if let Ok(Genome { blocks, kernels, multiplier, .. }) = parsed {
        let blocks = blocks.iter().zip(kernels).map(|(block, k)| format!("{block:?} {k}×{k}").to_lowercase());
        let blocks = blocks.map(|block| if block.starts_with("none") { "none".to_owned() } else { block });
        words += &format!(": the blocks {}, with the multiplier {multiplier}", blocks.collect::<Vec<_>>().join(", "));
    }
    words + "."
}

fn failures(study: &Study, section: &mut Section) {
    let failed: Vec<_> = study.runs().filter_map(|run| Some((&run.info.name, run.info.failure.as_ref()?))).collect();
    for (name, failure) in failed.iter().take(MAX_FAILURES_SHOWN) {
        section.warning(format!("Run {name} failed and is left out: {failure}"));
    }
    if failed.len() > MAX_FAILURES_SHOWN {
        section.warning(format!("{} more runs failed; manifest.json says why.", failed.len() - MAX_FAILURES_SHOWN));
    }
}
