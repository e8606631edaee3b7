//! What the report says. Each section looks at the results and stays empty if they hold nothing for it.

mod ablation;
mod accuracy;
mod architecture;
mod data;
mod few_shot;
mod genes;
mod overview;
mod published;
mod scaling;
mod search;
mod sweeps;
mod training;

use super::Section;
use super::study::Study;

const VAL_MAE: &str = "Validation MAE (°)";

pub(super) fn all(study: &Study) -> Vec<Section> {
    let mut sections = vec![overview::section(study), accuracy::section(study), published::section(study)];
    sections.extend(few_shot::sections(study.sources));
    sections.extend(sweeps::sections(study));
    sections.extend([
        scaling::section(study),
        search::section(study),
        ablation::section(study),
        genes::section(study),
        training::section(study),
        architecture::section(study),
        data::section(study),
    ]);
    sections
}

/// Sets one of several series a little off its category, so that error bars do not hide each other.
fn dodge(series: usize, of: usize) -> f64 {
    0.4 * ((series as f64 + 0.5) / of as f64 - 0.5)
}
