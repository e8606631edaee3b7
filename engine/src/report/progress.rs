//! The page of an unfinished experiment.

use super::chart::{Axis, Chart, Colour, Plot, Style};
use super::page::{Report, Section};
use super::table::{Entry, Table};
use crate::results::progress::{Leader, Progress, SearchProgress, State};

/// Of a large sweep, the page shows only the searches that began last.
const MAX_SEARCHES_SHOWN: usize = 8;
const REFRESH_SECONDS: u32 = 5;

pub fn progress_page(progress: &Progress) -> String {
    let mut overview = Section::new("Status");
    overview.warning(format!("{} Nothing here is a final result: those will be in report.html.", progress.in_words()));
    let metric = progress.task.metric();
    let error = format!("Validation {}", metric.title);
    match progress.best() {
        Some((_, best)) => overview.headlines(vec![
            (format!("{:.3}{}", best.val_error, metric.unit), format!("{error} of the leader")),
            (format!("{:.1}", best.total_mflops), "MFLOPs of its whole model".to_owned()),
            (progress.trials().to_string(), "trials".to_owned()),
        ]),
        None => overview.text("No trial has ended yet."),
    }
    let shown = &progress.searches[progress.searches.len().saturating_sub(MAX_SEARCHES_SHOWN)..];
    let title = |search: &SearchProgress| if shown.len() > 1 { search.run.clone() } else { "Search".to_owned() };
    let searches = shown.iter().map(|search| section(Section::new(title(search)), search, &error));
    let report = Report::of(format!("{} (unfinished)", progress.experiment), [overview].into_iter().chain(searches));
    report.page_alone((progress.state == State::Running).then_some(REFRESH_SECONDS))
}

fn section(mut section: Section, search: &SearchProgress, error: &str) -> Section {
    section.text(format!("Stage: {}.", search.stage));
    let row = |leader: &Leader| {
        vec![
            ("Trial", Entry::count(leader.trial)),
            ("Genome", Entry::Code(leader.genome.clone())),
            ("Epochs", Entry::count(leader.epochs)),
            (error, Entry::number(leader.val_error, 3)),
            ("Fitness", Entry::number(leader.fitness, 3)),
            ("Total MFLOPs", Entry::number(leader.total_mflops, 1)),
            ("Head MB", Entry::number(leader.head_mb, 2)),
        ]
    };
    let caption = "The leaders: the candidates that have trained for longest, and of those the fittest first.";
    section.table(Table::new("leaders", caption, search.leaders.iter().map(row)));
    let Some(&(_, latest)) = search.history.last() else { return section };

    let mut curves = Plot::new(Axis::whole("Epoch"), Axis::log(error)).titled("Learning curves");
    for (series, leader) in search.leaders.iter().enumerate().rev() {
        let points = || (1..).zip(&leader.curve).map(|(epoch, &error)| [f64::from(epoch), error]);
        curves.line(Style::series(series), points());
        curves.dots(Colour::series(series), 1.6, points().last());
    }
    let mut lead = Plot::new(Axis::whole("Trials").starting_at(0.0), Axis::linear("Fitness")).titled("The leader");
    let changes = search.history.iter().copied().chain([(search.trials, latest)]);
    let changes = Vec::from_iter(changes.map(|(trials, fitness)| [trials as f64, fitness]));
    let stairs = changes.windows(2).flat_map(|pair| [pair[0], [pair[1][0], pair[0][1]], pair[1]]);
    lead.line(Style::series(0), stairs);
    lead.dots(Colour::series(0), 1.6, changes.last().copied());
    let names = search.leaders.iter().map(|leader| format!("trial {}", leader.trial));
    let caption = "The leaders' learning curves, and the first one's fitness as the search went on. A curve jumps where \
                   its trial went on from saved weights with a new cycle of the learning rate.";
    section.figure("so-far", caption, &Chart::new([curves, lead]).series_legend(names));
    section
}
