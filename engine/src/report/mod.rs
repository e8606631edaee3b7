//! The report: one self-contained page, with each figure also as SVG and PDF and each table as Markdown, LaTeX and CSV.
//! It is made from result folders alone.

mod breakdown;
mod chart;
mod column;
mod declared;
mod markup;
mod page;
mod paired;
mod progress;
mod record;
mod scoring;
mod sections;
mod study;
mod table;
mod tabulate;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use breakdown::{Breakdown, By, PART};
pub use declared::check;
use engine_runtime::collections::group;
use page::Section;
pub use page::{PAGE, Report};
pub use progress::progress_page;
use rayon::prelude::*;
pub use scoring::metrics;
use study::{Source, Study};
pub use table::{Format, Table};

use crate::results::{Results, common_spreads};
use crate::spec::report;

/// Writes the report of a result folder into it.
pub fn write(folder: &Path) -> Result<()> {
    build(&[folder.to_owned()], &[])?.write(folder)
}

/// The report of one result folder, or the comparison of several, with the errors `by` these columns too.
pub fn build(folders: &[PathBuf], by: &[By]) -> Result<Report> {
    let sources = read(folders)?;
    let study = Study::new(&sources)?;
    let settings: Vec<_> = sources.iter().map(|source| declared::read(&source.folder)).collect::<Result<_>>()?;

    // What a folder declares may not suit these results. That must not cost the rest of the report.
    let mut asked = Section::new("Your tables");
    let mut warnings = Vec::new();
    for (name, tables) in group(settings.iter().flat_map(|settings| &settings.table), |table| &table.name) {
        match sections::declared_table(&study, tables[0]) {
            Ok(table) => asked.table(table),
            Err(error) => warnings.push(format!("The table `{name}` is left out: {error:#}")),
        }
    }
    by.iter().try_for_each(|by| sections::errors_by(&study, by, &mut asked))?;
    let mut shown = by.to_vec();
    for text in settings.iter().flat_map(|settings| &settings.by) {
        let added = text.parse().and_then(|by: By| {
            let is_new = shown.iter().all(|earlier| earlier.name() != by.name());
            shown.push(by.clone());
            if is_new { sections::errors_by(&study, &by, &mut asked) } else { Ok(()) }
        });
        warnings.extend(added.err().map(|error| format!("The errors by `{text}` are left out: {error:#}")));
    }
    for warning in warnings {
        tracing::warn!("{warning}");
        asked.warning(warning);
    }
    let title = sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(" · ");
    Ok(Report::new(title, asked, sections::all(&study, &shown)))
}

/// One table of these folders.
pub fn table(folders: &[PathBuf], declared: &report::Table) -> Result<Table> {
    sections::declared_table(&Study::new(&read(folders)?)?, declared)
}

fn read(folders: &[PathBuf]) -> Result<Vec<Source>> {
    // A folder that is named twice must not count as further repeats.
    let folders: Vec<_> =
        group(folders, |folder| folder.canonicalize().ok()).into_iter().map(|(_, same)| same[0]).collect();
    let mut results: Vec<Results> = folders.par_iter().map(|folder| Results::read(folder)).collect::<Result<_>>()?;
    if let Some(run) = common_spreads(results.iter().flat_map(|results| &results.manifest.runs)).cloned() {
        results.iter_mut().for_each(|results| results.tables.use_spreads_of(&run));
    }
    let names: Vec<String> = results.iter().map(|results| results.manifest.experiment.clone()).collect();
    let source = |(folder, results): (&PathBuf, Results)| {
        let experiment = &results.manifest.experiment;
        let is_unique = names.iter().filter(|&name| name == experiment).count() == 1;
        let name = if is_unique { experiment.clone() } else { folder.display().to_string() };
        Source { name, folder: folder.clone(), results }
    };
    Ok(folders.into_iter().zip(results).map(source).collect())
}
