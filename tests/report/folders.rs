//! Result folders of made-up searches, written as a run writes them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use engine::results::*;
use engine_runtime::key::Key;
use serde_json::{Value, json};

pub struct Folder {
    pub manifest: Manifest,
    pub tables: Tables,
}

/// A finished trial under the thesis' formula.
pub fn trial(genome: &str, val_error: f64, mflops: f64, w: f64) -> TrialRow {
    let gene = |(place, digit): (usize, char)| (format!("{GENE_PREFIX}digit{}", place + 1), json!(digit));
    TrialRow {
        genome: genome.into(),
        status: "ok".into(),
        val_error: Some(val_error),
        mflops,
        params: (mflops * 62_500.0) as u64,
        head_mb: mflops / 4.0,
        fitness: Some(val_error * (mflops / 10.0).powf(w)),
        samples: 6000,
        extra: genome.chars().take(13).enumerate().map(gene).collect(),
        ..TrialRow::default()
    }
}

/// Distinct genomes, whose error depends on their last digit and a little on chance.
pub fn search(count: usize, seed: usize, w: f64) -> Vec<TrialRow> {
    let row = |index: usize| {
        let random = *Key::of(&(seed, index)).as_bytes();
        let digit = |place: usize| char::from(b'0' + random[place] % if (6..12).contains(&place) { 3 } else { 4 });
        let genome: String = (0..13).map(digit).collect();
        let multiplier = f64::from(1 << (random[12] % 4));
        let val_error = 5.0 + 2.0 / multiplier + f64::from(random[13]) / 1000.0;
        TrialRow {
            iteration: index / 5,
            ..trial(&genome, val_error, multiplier * (1.0 + f64::from(random[14]) / 64.0), w)
        }
    };
    (0..count).map(row).collect()
}

impl Folder {
    pub fn new(experiment: &str) -> Self {
        let manifest = Manifest {
            format: FORMAT,
            engine_version: "0.1.0".into(),
            experiment: experiment.into(),
            key: Key::of(&experiment),
            complete: true,
            numerics: "avx2".into(),
            finished_at: 0,
            seconds: 0.0,
            inputs: BTreeMap::new(),
            data_folders: BTreeMap::new(),
            runs: Vec::new(),
            stages: Vec::new(),
        };
        Self { manifest, tables: Tables::default() }
    }

    /// Adds the next repeat of the cell with these swept values, and returns its name. With no trials, it has failed.
    pub fn run(&mut self, swept: &[(&str, Value)], trials: Vec<TrialRow>) -> String {
        let mut settings = json!({
            "optimizer": { "kind": "ga" },
            "data": { "validation": 0.3, "seed": 0 },
            "backbone": { "model": "facenet", "layer": "B10" },
            "fitness": { "w": 0.0, "target_mflops": 10.0 },
        });
        for (key, value) in swept.iter().filter(|(key, _)| *key != "case") {
            *key.split('.').fold(&mut settings, |table, part| &mut table[part]) = value.clone();
        }
        let cell = format!("{swept:?}");
        let repeat = self.manifest.runs.iter().filter(|run| run.cell == cell).count();
        let name = format!("{cell} {repeat}");
        self.manifest.runs.push(RunRecord {
            teacher: None,
            task: Default::default(),
            name: name.clone(),
            cell,
            repeat,
            swept: swept.iter().map(|(key, value)| (key.to_string(), value.clone())).collect(),
            settings,
            train_data: vec!["300w-lp".into()],
            train_images: 1000,
            validation_images: 400,
            failure: trials.is_empty().then(|| "<no> candidate was feasible".into()),
        });
        let winner = trials.iter().min_by(|a, b| a.fitness.unwrap().total_cmp(&b.fitness.unwrap()));
        let summary = winner.map(|winner| SummaryRow {
            genome: winner.genome.clone(),
            fitness: winner.fitness.unwrap(),
            val_error: winner.val_error.unwrap(),
            params: winner.params,
            mflops: winner.mflops,
            head_mb: winner.head_mb,
            total_mb: 20.0 + winner.head_mb,
            trials: trials.len(),
            stop: "budget".into(),
            ..SummaryRow::default()
        });
        let epoch = |trial: &TrialRow, epoch| EpochRow {
            genome: trial.genome.clone(),
            phase: "search".into(),
            epoch,
            val_error: trial.val_error.map(|last| last + 0.1 * (6 - epoch).pow(2) as f64),
            ..EpochRow::default()
        };
        let epochs = trials.iter().flat_map(|trial| (1..=6).map(move |number| epoch(trial, number))).collect();
        self.tables.append(&name, &Tables { summary: Vec::from_iter(summary), trials, epochs, ..Tables::default() });
        name
    }

    /// Tests the last run's winner on a dataset of `groups` persons with four images each, at true yaws of -45, -15, 15
    /// and 45. `error` gives the error of all three angles from the person and that yaw.
    pub fn test(&mut self, dataset: &str, groups: usize, error: impl Fn(usize, f64) -> f64) {
        let winner = self.tables.summary.last().unwrap().clone();
        let image = |(person, yaw): (usize, f64)| {
            let error = error(person, yaw);
            let cells = json!({
                "true_yaw": yaw, "true_pitch": 0.0, "true_roll": 0.0, "yaw": yaw + error, "pitch": error, "roll": error,
                "group": person.to_string(), "glasses": (["no", "yes"][person % 2]),
            });
            let (image, extra) = (format!("{person}/{yaw}.png"), serde_json::from_value(cells).unwrap());
            PredictionRow { dataset: dataset.into(), image, extra, ..PredictionRow::default() }
        };
        let images = (0..groups).flat_map(|person| [-45.0, -15.0, 15.0, 45.0].map(|yaw| (person, yaw)));
        let predictions: Vec<_> = images.map(image).collect();
        let error = predictions.iter().filter_map(|row| row.number("pitch")).sum::<f64>() / predictions.len() as f64;
        let (genome, n, head_mb) = (winner.genome, predictions.len(), winner.head_mb);
        let sizes = TestRow { head_mb, total_mb: 10.0 + head_mb, ..TestRow::default() };
        let test = TestRow { genome, rank: 1, dataset: dataset.into(), n, error, ..sizes };
        self.tables.append(&winner.run, &Tables { tests: vec![test], predictions, ..Tables::default() });
    }

    pub fn write(&self, folder: &Path) {
        self.tables.write(folder, &self.manifest.runs).unwrap();
        fs::write(folder.join(MANIFEST), serde_json::to_vec(&self.manifest).unwrap()).unwrap();
    }
}
