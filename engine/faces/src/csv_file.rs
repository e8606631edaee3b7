//! CSV files as spreadsheets save them: any separator, a title above the header, decimal commas.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

const MAX_MEGABYTES: u64 = 500;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is looked for in this many rows.
const HEADER_ROWS: usize = 30;
/// What programs write for a missing number.
const MISSING: [&str; 7] = ["", "nan", "na", "n/a", "#n/a", "null", "none"];

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
pub fn spreadsheet_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

pub struct CsvRow {
    pub line: u64,
    cells: StringRecord,
}

impl CsvRow {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }
}

pub struct CsvFile {
    /// In lower case.
    pub header: Vec<String>,
    /// Without the empty ones.
    pub rows: Vec<CsvRow>,
    separator: u8,
}

impl CsvFile {
    /// The header is the first row that has most of the `expected` names, or with none expected the most words,
    /// under any separator.
    pub fn read(path: &Path, expected: &[String]) -> Result<Self> {
        ensure!(path.metadata()?.len() <= MAX_MEGABYTES << 20, "it is larger than the limit of {MAX_MEGABYTES} MB");
        let bytes = std::fs::read(path)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not UTF-8 text\nhint: save it as \"CSV UTF-8\"");

        let expected: Vec<String> = expected.iter().map(|name| name.trim().to_lowercase()).collect();
        let candidates = SEPARATORS.into_iter().flat_map(|separator| {
            let rows = rows(&text, separator).take(HEADER_ROWS).enumerate();
            rows.map(move |(index, row)| (separator, index, Vec::from_iter(row.cells.iter().map(str::to_lowercase))))
        });
        let (separator, index, header) = candidates
            .min_by_key(|(_, index, names)| {
                let found = if expected.is_empty() {
                    names.iter().filter(|name| name.starts_with(char::is_alphabetic)).count()
                } else {
                    expected.iter().filter(|name| names.contains(name)).count()
                };
                (Reverse(found), Reverse(names.len().min(expected.len())), *index)
            })
            .context("it is empty")?;

        let csv = Self { header, rows: rows(&text, separator).skip(index + 1).collect(), separator };
        // Without the expected names this may be no header at all, and the caller has the better complaint.
        if expected.iter().all(|name| csv.header.contains(name)) {
            csv.check_shape()?;
        }
        Ok(csv)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let name = name.trim().to_lowercase();
        self.header.iter().position(|column| *column == name)
    }

    /// The number in a cell, unless the cell is empty.
    pub fn number(&self, row: &CsvRow, column: usize) -> Result<Option<f64>> {
        let (cell, name) = (row.cell(column), &self.header[column]);
        if MISSING.iter().any(|missing| cell.eq_ignore_ascii_case(missing)) {
            return Ok(None);
        }
        match cell.trim_end_matches('°').trim_end().replace('−', "-").replace(',', ".").parse::<f64>() {
            Ok(number) if number.abs() <= f32::MAX.into() => Ok(Some(number)),
            _ => bail!("{name} is `{cell:.40}`, which is not a plain number"),
        }
    }

    /// Refuses a table in which a comma might separate thousands. [`CsvFile::number`] takes it for a decimal mark.
    pub fn check_decimal_marks(&self, is_numeric: impl Fn(usize) -> bool) -> Result<()> {
        let cells = || {
            let columns = (0..self.header.len()).filter(|&column| is_numeric(column));
            columns.flat_map(|column| self.rows.iter().map(move |row| (row.line, row.cell(column))))
        };
        let Some((line, cell)) = cells().find(|(_, cell)| cell.contains(',')) else { return Ok(()) };
        let could_be_thousands = |(_, cell): (u64, &str)| cell.split_once(',').is_none_or(|(_, rest)| rest.len() == 3);
        ensure!(
            !cells().any(|(_, cell)| cell.contains('.'))
                && (self.separator == b';' || !cells().all(could_be_thousands)),
            "line {line}: the comma in `{cell}` could mark decimals or thousands\n\
             hint: use one decimal mark in the whole table, and no separator of thousands"
        );
        Ok(())
    }

    fn check_shape(&self) -> Result<()> {
        let mut seen = HashSet::new();
        if let Some(name) = self.header.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            bail!("it has two columns `{name}`");
        }
        let width = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let separator = char::from(self.separator);
        for CsvRow { line, cells } in &self.rows {
            ensure!(
                cells.iter().skip(width).all(str::is_empty),
                "line {line} has {} cells, and the header has {width}\n\
                 hint: a cell that holds the separator, such as a number with a decimal comma, needs quotes",
                cells.len()
            );
            ensure!(
                !cells.iter().any(|cell| cell.contains('\n') && cell.matches(separator).count() >= width - 1),
                "line {line} has a quote that is not closed, so one cell takes in the rows below"
            );
            ensure!(
                cells.len() >= width,
                "line {line} has {} cells, and the header has {width}, so its values may be under the wrong names\n\
                 hint: give each row a cell for every column, also where it is empty; the header is {:.200}",
                cells.len(),
                self.header[..width].join(&separator.to_string())
            );
        }
        Ok(())
    }
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = CsvRow> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Valid text in memory, with rows of any length, gives the reader nothing to fail on.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    let (mut line, mut counted) = (1, 0);
    records.filter(|cells| cells.iter().any(|cell| !cell.is_empty())).map(move |cells| {
        // The reader's position of a row lies before the line breaks that lead up to it.
        let start = cells.position().map_or(counted, |position| position.byte() as usize);
        let start = start + text.as_bytes()[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        line += text.as_bytes()[counted..start].iter().filter(|&&byte| byte == b'\n').count() as u64;
        counted = start;
        CsvRow { line, cells }
    })
}
