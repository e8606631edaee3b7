//! The report: one self-contained page, with each figure also as SVG and each table as Markdown, LaTeX and CSV.
//! It is made from result folders alone.

mod chart;
mod markup;
mod page;
mod sections;
mod study;
mod table;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use chart::{Axis, Chart, Colour, Plot};
pub use engine_task::statistics::Estimate;
pub use page::{PAGE, Picture, Report, Section};
use rayon::prelude::*;
use study::Study;
pub use table::{Entry, Format, Table};

use crate::results::Results;

/// A result folder that a report covers.
pub struct Source {
    /// Tells it from the others in a comparison.
    pub name: String,
    pub folder: PathBuf,
    pub results: Results,
}

/// Writes the report of a result folder into it.
pub fn write(folder: &Path) -> Result<()> {
    build(&[folder.to_owned()])?.write(folder)
}

/// The report of one result folder, or the comparison of several.
pub fn build(folders: &[PathBuf]) -> Result<Report> {
    let sources = read(folders)?;
    let title = sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(" · ");
    Ok(Report::new(title, sections::all(&Study::new(&sources))))
}

fn read(folders: &[PathBuf]) -> Result<Vec<Source>> {
    let results: Vec<Results> = folders.par_iter().map(|folder| Results::read(folder)).collect::<Result<_>>()?;
    let names: Vec<String> = results.iter().map(|results| results.manifest.experiment.clone()).collect();
    let source = |(folder, results): (&PathBuf, Results)| {
        let experiment = &results.manifest.experiment;
        let is_unique = names.iter().filter(|&name| name == experiment).count() == 1;
        let name = if is_unique { experiment.clone() } else { folder.display().to_string() };
        Source { name, folder: folder.clone(), results }
    };
    Ok(folders.iter().zip(results).map(source).collect())
}
