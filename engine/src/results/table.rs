//! Typed rows, to and from Parquet through polars.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use engine_runtime::facts::text_of;
use engine_runtime::files;
use engine_task::Task;
use polars::prelude::*;
use serde_json::Value;

use super::RunRecord;

/// Columns whose names depend on the experiment. A row that lacks one has a null there.
pub type Extra = BTreeMap<String, Value>;

/// A row of a result table. Declare one with [`table!`](crate::table).
pub trait Row: Sized {
    /// The file's name, without `.parquet`.
    const TABLE: &'static str;

    fn run(&self) -> &str;
    fn extra(&self) -> &Extra;
    fn extra_mut(&mut self) -> &mut Extra;

    /// The number in one of the columns of [`Self::extra`].
    fn number(&self, column: &str) -> Option<f64> {
        self.extra().get(column)?.as_f64()
    }

    /// The row as an object with its columns' names.
    fn to_json(&self, task: &Task) -> Value;
    fn to_columns(rows: &[Self], task: &Task) -> Vec<Column>;
    /// Takes its own columns out of `frame`.
    fn from_columns(frame: &mut DataFrame, task: &Task) -> PolarsResult<Vec<Self>>;
}

/// Declares a table: a struct with `run`, one field for each further column, and `extra`.
#[macro_export]
macro_rules! table {
    ($(#[$doc:meta])* $row:ident in $table:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $row {
            /// The name of a sweep cell and repeat.
            pub run: String,
            $($(#[$field_doc])* pub $field: $type,)*
            pub extra: $crate::results::Extra,
        }

        impl $crate::results::Row for $row {
            const TABLE: &'static str = $table;

            fn run(&self) -> &str {
                &self.run
            }

            fn extra(&self) -> &$crate::results::Extra {
                &self.extra
            }

            fn extra_mut(&mut self) -> &mut $crate::results::Extra {
                &mut self.extra
            }

            fn to_json(&self, task: &::engine_task::Task) -> ::serde_json::Value {
                let own = [$(($crate::results::column_name(stringify!($field), task), ::serde_json::json!(self.$field)),)*];
                self.extra.clone().into_iter().chain(own).chain([("run".to_owned(), self.run.as_str().into())]).collect()
            }

            fn to_columns(rows: &[Self], task: &::engine_task::Task) -> Vec<::polars::prelude::Column> {
                vec![$($crate::results::Cell::column(&$crate::results::column_name(stringify!($field), task), rows.iter().map(|row| &row.$field)),)*]
            }

            fn from_columns(frame: &mut ::polars::prelude::DataFrame, task: &::engine_task::Task) -> ::polars::prelude::PolarsResult<Vec<Self>> {
                let mut rows = vec![Self::default(); frame.height()];
                $crate::results::Cell::fill(&frame.drop_in_place("run")?, rows.iter_mut().map(|row| &mut row.run))?;
                $(match frame.drop_in_place(&$crate::results::column_name(stringify!($field), task)) {
                    Err(_) if <$type as $crate::results::Cell>::IS_OPTIONAL => {}
                    column => $crate::results::Cell::fill(&column?, rows.iter_mut().map(|row| &mut row.$field))?,
                })*
                Ok(rows)
            }
        }
    };
}

/// The column of a row's field. That of an error is named after the task's metric.
pub fn column_name(field: &str, task: &Task) -> String {
    field.strip_suffix("error").map_or_else(|| field.to_owned(), |prefix| format!("{prefix}{}", task.metric().name))
}

fn task_of(runs: &[RunRecord]) -> Task {
    runs.first().map(|run| run.task.clone()).unwrap_or_default()
}

/// A type that a column can have.
pub trait Cell: Sized + 'static {
    /// Whether a table may lack the column, as one of an earlier format does.
    const IS_OPTIONAL: bool = false;

    fn column<'a>(name: &str, cells: impl Iterator<Item = &'a Self>) -> Column;
    fn fill<'a>(column: &Column, cells: impl Iterator<Item = &'a mut Self>) -> PolarsResult<()>;
}

/// Makes `$type` and `Option<$type>` cells, stored as `$chunked`.
macro_rules! cell {
    ($type:ty, $chunked:ty, $accessor:ident, $store:expr, $load:expr) => {
        impl Cell for Option<$type> {
            const IS_OPTIONAL: bool = true;

            fn column<'a>(name: &str, cells: impl Iterator<Item = &'a Self>) -> Column {
                let values: $chunked = cells.map(|cell| cell.as_ref().map($store)).collect();
                values.with_name(name.into()).into_column()
            }

            fn fill<'a>(column: &Column, cells: impl Iterator<Item = &'a mut Self>) -> PolarsResult<()> {
                cells.zip(column.$accessor()?.iter()).for_each(|(cell, value)| *cell = value.map($load));
                Ok(())
            }
        }

        impl Cell for $type {
            fn column<'a>(name: &str, cells: impl Iterator<Item = &'a Self>) -> Column {
                let values: $chunked = cells.map(|cell| Some(cell).map($store)).collect();
                values.with_name(name.into()).into_column()
            }

            fn fill<'a>(column: &Column, cells: impl Iterator<Item = &'a mut Self>) -> PolarsResult<()> {
                let values = column.$accessor()?.iter().map(|value| value.map($load).unwrap_or_default());
                cells.zip(values).for_each(|(cell, value)| *cell = value);
                Ok(())
            }
        }
    };
}

cell!(f64, Float64Chunked, f64, |cell| *cell, |value| value);
cell!(bool, BooleanChunked, bool, |cell| *cell, |value| value);
cell!(i64, Int64Chunked, i64, |cell| *cell, |value| value);
cell!(u64, Int64Chunked, i64, |cell| *cell as i64, |value| value as u64);
cell!(usize, Int64Chunked, i64, |cell| *cell as i64, |value| value as usize);
cell!(String, StringChunked, str, String::as_str, str::to_owned);
cell!(Vec<u8>, BinaryChunked, binary, Vec::as_slice, <[u8]>::to_vec);

/// Writes `rows`, each with its run's repeat and swept keys.
pub fn write_table<R: Row>(folder: &Path, runs: &[RunRecord], rows: &[R]) -> Result<()> {
    let index_of: HashMap<&str, usize> = runs.iter().map(|run| run.name.as_str()).zip(0..).collect();
    let indices: IdxCa = rows.iter().map(|row| index_of.get(row.run()).map(|&index| index as IdxSize)).collect();
    let mut columns = run_columns(runs).iter().map(|column| column.take(&indices)).collect::<PolarsResult<Vec<_>>>()?;
    columns.extend(R::to_columns(rows, &task_of(runs)));

    let mut extra: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        for (name, value) in row.extra() {
            extra.entry(name).or_insert_with(|| vec![&Value::Null; rows.len()])[index] = value;
        }
    }
    for (name, values) in extra {
        let mut name = name.to_owned();
        while columns.iter().any(|column| column.name() == name.as_str()) {
            name.push('_');
        }
        columns.push(column_of_values(&name, &values));
    }

    let mut bytes = Vec::new();
    ParquetWriter::new(&mut bytes).set_parallel(false).finish(&mut DataFrame::new(rows.len(), columns)?)?;
    files::write(&folder.join(format!("{}.parquet", R::TABLE)), bytes)
}

/// Reads a table of a result folder. One that is not there has no rows.
pub fn read_table<R: Row>(folder: &Path, runs: &[RunRecord]) -> Result<Vec<R>> {
    let path = folder.join(format!("{}.parquet", R::TABLE));
    if !path.exists() {
        return Ok(Vec::new());
    }
    let attempt = || -> Result<Vec<R>> {
        let mut frame = ParquetReader::new(File::open(&path)?).read_parallel(ParallelStrategy::None).finish()?;
        let mut rows = R::from_columns(&mut frame, &task_of(runs))?;
        let of_runs = run_columns(runs);
        for column in frame.columns().iter().filter(|column| of_runs.iter().all(|own| own.name() != column.name())) {
            for (row, value) in rows.iter_mut().zip(values_of_column(column)?).filter(|(_, value)| !value.is_null()) {
                row.extra_mut().insert(column.name().to_string(), value);
            }
        }
        Ok(rows)
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// The columns that every table starts with, with one row for each run.
fn run_columns(runs: &[RunRecord]) -> Vec<Column> {
    let mut columns = vec![
        Cell::column("run", runs.iter().map(|run| &run.name)),
        Cell::column("repeat", runs.iter().map(|run| &run.repeat)),
    ];
    for (index, (key, _)) in runs.first().map_or(&[][..], |run| &run.swept).iter().enumerate() {
        let values = runs.iter().map(|run| run.swept.get(index).map_or(&Value::Null, |(_, value)| value));
        columns.push(column_of_values(key, &values.collect::<Vec<_>>()));
    }
    columns
}

/// A column of the narrowest type that holds all of `values`.
fn column_of_values(name: &str, values: &[&Value]) -> Column {
    fn typed<T>(name: &str, values: &[&Value], convert: impl Fn(&Value) -> Option<T>) -> Option<Column>
    where
        Option<T>: Cell,
    {
        let cells = values.iter().map(|value| if value.is_null() { Some(None) } else { convert(value).map(Some) });
        Some(Cell::column(name, cells.collect::<Option<Vec<_>>>()?.iter()))
    }
    // A column without any value is a figure that could not be measured.
    typed(name, values, Value::as_i64)
        .filter(|column| column.null_count() < column.len())
        .or_else(|| typed(name, values, Value::as_f64))
        .or_else(|| typed(name, values, Value::as_bool))
        .or_else(|| typed(name, values, |value| Some(text_of(value))))
        .expect("every value has a text")
}

fn values_of_column(column: &Column) -> PolarsResult<Vec<Value>> {
    Ok(match column.dtype() {
        DataType::Int64 => column.i64()?.iter().map(Value::from).collect(),
        DataType::Float64 => column.f64()?.iter().map(Value::from).collect(),
        DataType::Boolean => column.bool()?.iter().map(Value::from).collect(),
        _ => column.str()?.iter().map(Value::from).collect(),
    })
}
