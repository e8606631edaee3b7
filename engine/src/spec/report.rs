//! The `[report]` table. It decides only what is shown of the results, so it is in no run's settings and in no key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// What the report shows beside its usual parts. A change here trains nothing again.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Report")]
pub struct Settings {
    /// Columns of the test sets to give errors by, such as `"person"`. Numbers are put in ranges, whose edges may
    /// follow the name, as in `"yaw:-60,-30,30,60"`.
    pub by: Vec<String>,
    /// Tables of your own, each of which starts with `[[report.table]]`.
    pub table: Vec<Table>,
}

/// A table with a row for each combination of values of `rows`. Each cell summarises the repeats, by their mean or for
/// sizes by their median.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReportTable")]
pub struct Table {
    /// Names its files, such as `tables/NAME.tex`. It takes letters, digits, `-` and `_`.
    pub name: String,
    /// The first sentence of the caption.
    pub caption: Option<String>,
    /// The result table that the columns are taken from.
    #[serde(default)]
    pub from: Rows,
    /// The settings or columns that name a row, such as `fitness.w`. Default: all settings that differ between runs.
    pub rows: Option<Vec<String>>,
    /// Columns of the result table, such as `val_mae`. From `summary`, `test_NAME` is the winner's column of `tests`
    /// for each test set, and `test_NAME@SET` for one.
    pub columns: Vec<String>,
    /// The words to show for a name in `rows` or `columns`, or for a value that names a row.
    #[serde(default, deserialize_with = "dotted")]
    pub labels: BTreeMap<String, String>,
    /// The decimals of a column. Default: about three significant digits.
    #[serde(default, deserialize_with = "dotted")]
    pub digits: BTreeMap<String, usize>,
    /// Whether each column's best value is bold. Default: true.
    pub bold: Option<bool>,
    /// Adds each error's paired difference from the row with these values, with a 95% interval.
    #[serde(default, deserialize_with = "dotted")]
    pub compare: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Rows {
    /// Each run's winner.
    #[default]
    Summary,
    /// Each final model on each test set.
    Tests,
    /// Each candidate that trained to the end.
    Trials,
}

/// Reads a table whose keys may hold dots, which TOML takes for nested tables unless they are quoted.
fn dotted<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<BTreeMap<String, T>, D::Error> {
    fn leaves((name, value): (String, Value)) -> Vec<(String, Value)> {
        match value {
            Value::Object(table) => {
                table.into_iter().flat_map(|(key, v)| leaves((format!("{name}.{key}"), v))).collect()
            }
            value => vec![(name, value)],
        }
    }
    let leaves = BTreeMap::deserialize(deserializer)?.into_iter().flat_map(leaves);
    leaves.map(|(name, value)| Ok((name, T::deserialize(value).map_err(D::Error::custom)?))).collect()
}
