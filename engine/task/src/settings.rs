//! The `[task]` table.

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_COLUMNS: usize = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskKind {
    /// A head's yaw and pitch, and its roll if the training data has that.
    #[default]
    Pose,
    /// One or more numbers. An empty cell is a gap in that column alone.
    Regression,
    /// One of the names in a column.
    Classification,
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What the models predict.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Task")]
pub struct Settings {
    /// The kind of label.
    pub kind: TaskKind,
    /// The table's columns that hold the labels: one or more for regression, and one for classification.
    pub columns: Vec<String>,
}

impl Settings {
    /// Reads a dataset's faces and none of its labels.
    pub const UNLABELLED: Self = Self { kind: TaskKind::Regression, columns: Vec::new() };

    pub fn is_unlabelled(&self) -> bool {
        *self == Self::UNLABELLED
    }

    /// Checks the columns, and spells them as a table's header is read: in lower case.
    pub fn resolve(self) -> Result<Self> {
        let columns: Vec<_> = self.columns.iter().map(|name| name.trim().to_lowercase()).collect();
        let (kind, count) = (self.kind, columns.len());
        ensure!(
            kind == TaskKind::Pose || count > 0,
            "{kind} needs `task.columns`\nhint: name the columns that hold the labels"
        );
        ensure!(
            kind != TaskKind::Classification || count == 1,
            "`task.columns` has {count} names, but classification takes one"
        );
        ensure!(count <= MAX_COLUMNS, "`task.columns` has {count} names, and the limit is {MAX_COLUMNS}");
        for (place, name) in columns.iter().enumerate() {
            ensure!(!columns[..place].contains(name), "`task.columns` has `{name}` twice");
        }
        Ok(Self { kind, columns })
    }
}
