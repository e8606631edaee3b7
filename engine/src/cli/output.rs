//! Printing to stdout. Unlike `println!`, this turns a closed pipe into an error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// Prints aligned columns. One whose cells all start with a digit is aligned to the right.
pub fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> Result<()> {
    let header: Vec<String> = header.into_iter().map(str::to_owned).collect();
    let rows = rows.into_iter().map(|row| row.into_iter().map(|cell| cell.replace(char::is_control, "?")).collect());
    let rows: &Vec<Vec<_>> = &[header].into_iter().chain(rows).collect();
    let columns = || (0..rows[0].len()).map(|column| rows.iter().map(move |row| row[column].as_str()));
    let widths: Vec<_> = columns().map(|cells| cells.map(|cell| cell.chars().count()).max().unwrap_or(0)).collect();
    let is_numeric: Vec<_> = columns()
        .map(|cells| cells.skip(1).all(|cell| cell.trim_start_matches('-').chars().next().is_none_or(char::is_numeric)))
        .collect();
    let pad = |(column, cell): (usize, &String)| match (widths[column], is_numeric[column]) {
        (width, true) => format!("{cell:>width$}"),
        (width, false) => format!("{cell:<width$}"),
    };
    let lines =
        rows.iter().map(|row| row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned());
    line(lines.collect::<Vec<_>>().join("\n"))
}

/// With two decimals or three digits, whichever is more; or nothing.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    let decimals = |value: f64| if value == 0.0 { 2.0 } else { (2.0 - value.abs().log10().floor()).max(2.0) } as usize;
    value.into().map(|value| format!("{value:.*}", decimals(value))).unwrap_or_default()
}
