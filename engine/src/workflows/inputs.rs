//! `inputs/`: all that is needed, beside the data and the weights, to run an experiment again.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_faces::spreadsheet_text;

use super::study::Study;
use crate::data::Split;
use crate::results::EXPERIMENT;
use crate::spec::Experiment;

/// The content of each file, by its path in the result folder.
pub fn gather(study: &Study) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut copies = Copies::default();
    let experiment = copies.of_experiment(&study.experiment, study)?;
    let mut files = copies.files;
    files.insert(EXPERIMENT.to_owned(), experiment.into_bytes());

    let settings: BTreeMap<_, _> = study.experiment.runs.iter().map(|run| (&run.name, &run.settings)).collect();
    files.insert("inputs/settings.json".to_owned(), serde_json::to_vec_pretty(&settings)?);

    let mut splits: Vec<&Arc<Split>> = Vec::new();
    for run in &study.runs {
        if !splits.iter().any(|split| Arc::ptr_eq(split, &run.split)) {
            splits.push(&run.split);
            let name = if splits.len() == 1 { "split".to_owned() } else { format!("split-{}", splits.len()) };
            files.insert(format!("inputs/{name}.csv"), split_table(&run.split)?);
        }
    }
    Ok(files)
}

#[derive(Default)]
struct Copies {
    files: BTreeMap<String, Vec<u8>>,
    /// The place in `inputs/` of each file that has been copied.
    places: HashMap<PathBuf, String>,
}

impl Copies {
    /// Copies the files that the experiment names, and gives it as one file that names the copies.
    fn of_experiment(&mut self, experiment: &Experiment, study: &Study) -> Result<String> {
        experiment.to_toml(|key, path| {
            if let Some(place) = self.places.get(path) {
                return Ok(place.clone());
            }
            let (place, content) = if let Some(data) = study.datasets.get(path) {
                (format!("datasets/{}.toml", data.name()), data.file.toml.clone().into_bytes())
            } else if let Some(teacher) = study.teachers.get(path) {
                let content = self.of_experiment(teacher, study)?.into_bytes();
                // Its paths lead from the same folder as the experiment's.
                (self.free_place("", &format!("{}.toml", teacher.name)), content)
            } else if key.starts_with("fitness.") && path.is_file() {
                let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                (self.free_place("fitness/", &path.file_name().unwrap_or_default().to_string_lossy()), content)
            } else {
                // Weights are too large to copy, and a file that no run uses need not be.
                return Ok(std::path::absolute(path)?.to_string_lossy().into_owned());
            };
            self.files.insert(format!("inputs/{place}"), content);
            self.places.insert(path.to_owned(), place.clone());
            Ok(place)
        })
    }

    fn free_place(&self, folder: &str, name: &str) -> String {
        let plain = format!("inputs/{folder}{name}");
        let is_taken = plain == EXPERIMENT || self.files.contains_key(&plain);
        if is_taken { format!("{folder}{}-{name}", self.files.len()) } else { format!("{folder}{name}") }
    }
}

fn split_table(split: &Split) -> Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(["role", "dataset", "image", "group"])?;
    for (role, parts) in [("train", &split.train), ("validation", &split.validation)] {
        for (part, sample) in parts.iter().flat_map(|part| part.samples().map(move |sample| (part, sample))) {
            let cells =
                [&part.role_as(role), part.data.name(), &sample.name, sample.group.as_deref().unwrap_or_default()];
            table.write_record(cells.map(spreadsheet_text))?;
        }
    }
    Ok(table.into_inner()?)
}
