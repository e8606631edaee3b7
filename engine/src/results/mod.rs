//! The result folder: a manifest and typed tables.

mod choice;
mod folder;
mod manifest;
pub mod measured;
pub mod progress;
mod rows;
mod score;
mod table;
pub mod verdict;

use std::path::Path;

use anyhow::Result;
pub use choice::{ValidationSet, best_run, common_spreads, lowest_error};
pub use engine_runtime::facts::text_of;
pub use folder::{check_destination, publish, publish_report};
pub use manifest::{EXPERIMENT, FORMAT, MANIFEST, Manifest, RunRecord, TeacherRecord};
pub use rows::*;
pub use score::{confident_column, label_cells, part_cells, test_rows};
pub use table::{Cell, Extra, Row, column_name, read_table, write_table};

/// Declares [`Tables`], so that a new table is named in one place.
macro_rules! tables {
    ($($name:ident: $row:ty,)*) => {
        /// The rows of every table.
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct Tables {
            $(pub $name: Vec<$row>,)*
        }

        impl Tables {
            pub const NAMES: &[&str] = &[$(<$row>::TABLE,)*];

            /// A table that the folder lacks has no rows.
            pub fn read(folder: &Path, runs: &[RunRecord]) -> Result<Self> {
                Ok(Self { $($name: read_table(folder, runs)?,)* })
            }

            /// Writes the tables that have rows.
            pub fn write(&self, folder: &Path, runs: &[RunRecord]) -> Result<()> {
                $(if !self.$name.is_empty() {
                    write_table(folder, runs, &self.$name)?;
                })*
                Ok(())
            }

            /// Adds the rows of `other`, as rows of the run named `run`.
            pub fn append(&mut self, run: &str, other: &Self) {
                $(self.$name.extend(other.$name.iter().cloned().map(|mut row| {
                    row.run = run.to_owned();
                    row
                }));)*
            }
        }
    };
}

tables! {
    summary: SummaryRow,
    trials: TrialRow,
    epochs: EpochRow,
    tests: TestRow,
    predictions: PredictionRow,
    timings: TimingRow,
    layers: LayerRow,
    angles: AngleRow,
    labels: LabelRow,
    pictures: PictureRow,
    few_shot: FewShotRow,
    few_shot_persons: PersonRow,
    episodes: EpisodeRow,
}

/// Everything in a result folder that a report is made from.
#[derive(Debug, Clone)]
pub struct Results {
    pub manifest: Manifest,
    pub tables: Tables,
}

impl Results {
    pub fn read(folder: &Path) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        Ok(Self { tables: Tables::read(folder, &manifest.runs)?, manifest })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rows_come_back_as_they_were_written() {
        let run = |name: &str, w| RunRecord {
            name: name.into(),
            swept: vec![("fitness.w".into(), w)],
            ..RunRecord::default()
        };
        let runs = [run("a", json!(0)), run("b", json!(0.5))];
        let extra = Extra::from([("size".into(), json!(1.5)), ("gene.kernel".into(), json!("3"))]);
        let tables = Tables {
            trials: vec![
                TrialRow { run: "a".into(), genome: "007".into(), val_error: Some(4.25), extra, ..TrialRow::default() },
                TrialRow { run: "b".into(), trial: 1, params: 1 << 40, ..TrialRow::default() },
            ],
            pictures: vec![PictureRow { run: "b".into(), png: vec![0, 255], ..PictureRow::default() }],
            ..Tables::default()
        };
        let folder = tempfile::tempdir().unwrap();
        tables.write(folder.path(), &runs).unwrap();
        assert_eq!(Tables::read(folder.path(), &runs).unwrap(), tables);
    }
}
