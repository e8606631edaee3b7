//! `inputs/`: all that is needed, beside the data and the weights, to run an experiment again.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use engine_faces::spreadsheet_text;

use super::study::Study;
use crate::data::Split;
use crate::results::EXPERIMENT;

/// The content of each file, by its path in the result folder.
pub fn gather(study: &Study) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    let mut copies: HashMap<PathBuf, String> = HashMap::new();
    let experiment = study.experiment.to_toml(|key, path| {
        if let Some(copy) = copies.get(path) {
            return Ok(copy.clone());
        }
        let (copy, content) = match study.datasets.get(path) {
            Some(data) => (format!("datasets/{}.toml", data.name()), data.file.toml.clone().into_bytes()),
            None if key.starts_with("fitness.") && path.is_file() => {
                (free_name(path, &files), fs::read(path).with_context(|| format!("cannot read {}", path.display()))?)
            }
            // Weights are too large to copy, and a file that no run uses need not be.
            None => return Ok(std::path::absolute(path)?.to_string_lossy().into_owned()),
        };
        files.insert(format!("inputs/{copy}"), content);
        copies.insert(path.to_owned(), copy.clone());
        Ok(copy)
    })?;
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

fn free_name(path: &Path, files: &BTreeMap<String, Vec<u8>>) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let plain = format!("fitness/{name}");
    if files.contains_key(&format!("inputs/{plain}")) { format!("fitness/{}/{name}", files.len()) } else { plain }
}

fn split_table(split: &Split) -> Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(["role", "dataset", "image", "group"])?;
    for (role, parts) in [("train", &split.train), ("validation", &split.validation)] {
        for (part, sample) in parts.iter().flat_map(|part| part.samples().map(move |sample| (part, sample))) {
            let cells = [role, part.data.name(), &sample.name, sample.group.as_deref().unwrap_or_default()];
            table.write_record(cells.map(spreadsheet_text))?;
        }
    }
    Ok(table.into_inner()?)
}
