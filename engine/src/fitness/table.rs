//! A CSV file that scripts read: an array with one map for each row, keyed by the lower-case column names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rhai::{Array, Dynamic, Map};

use super::script::MAX_ELEMENTS;
use crate::files;

struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

pub(super) fn read(path: &Path) -> Result<Array> {
    parse(&files::read_text(path)?).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Array> {
    let last_line = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    let separator = [b'\t', b';'].into_iter().find(|byte| last_line.as_bytes().contains(byte)).unwrap_or(b',');
    let mut rows = split(text, separator)?;
    // Rows of one cell above a wider table are a title.
    let title_rows = rows.iter().position(|row| row.filled() > 1).unwrap_or(0);
    rows.drain(..title_rows);
    let [header, body @ ..] = rows.as_slice() else { bail!("it is empty") };
    ensure!(!body.is_empty(), "it has no rows below its header");
    let cells = body.len() * header.filled();
    ensure!(cells <= MAX_ELEMENTS, "it has {cells} cells, and the limit is {MAX_ELEMENTS}");
    for row in body {
        let is_stray = |(column, cell): (usize, &String)| !cell.is_empty() && header.cell(column).is_empty();
        ensure!(!row.cells.iter().enumerate().any(is_stray), "line {} has a cell under no column name", row.line);
    }

    let mut maps = vec![Map::new(); body.len()];
    for (column, name) in header.cells.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let name = name.to_lowercase();
        ensure!(!maps[0].contains_key(name.as_str()), "two columns are called `{name}`");
        ensure!(
            name.parse::<f64>().is_err(),
            "line {} must name the columns, but holds the number {name}",
            header.line
        );
        for (map, value) in maps.iter_mut().zip(column_values(&name, column, body, separator)?) {
            map.insert(name.as_str().into(), value);
        }
    }
    Ok(maps.into_iter().map(Dynamic::from_map).collect())
}

/// The rows that are not blank.
fn split(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut rows = Vec::new();
    for record in builder.from_reader(text.as_bytes()).records() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        rows.push(Row { line, cells: record.iter().map(str::to_owned).collect() });
    }
    rows.retain(|row| row.filled() > 0);
    Ok(rows)
}

/// Numbers if most cells are, else text. A genome is text, though it may be all digits. An empty cell is `()`.
fn column_values(name: &str, column: usize, rows: &[Row], separator: u8) -> Result<Vec<Dynamic>> {
    let filled = || rows.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty());
    let decimal_comma = separator != b',' && filled().any(|cell| cell.contains(','));
    let number = |cell: &str| match decimal_comma {
        true if cell.contains('.') => None,
        true => cell.replace(',', ".").parse::<f64>().ok(),
        false => cell.parse().ok(),
    };
    let is_numeric = name != "genome" && 2 * filled().filter_map(number).count() >= filled().count();
    let value = |row: &Row| match row.cell(column) {
        "" => Ok(Dynamic::UNIT),
        cell if is_numeric => number(cell)
            .map(Dynamic::from_float)
            .with_context(|| format!("line {}: `{cell}` is not a number like the rest of column `{name}`", row.line)),
        cell => Ok(cell.into()),
    };
    rows.iter().map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> String {
        parse(text).map_or_else(|error| error.to_string(), |rows| format!("{rows:?}"))
    }

    #[test]
    fn a_table_saved_by_a_spreadsheet_reads_like_a_clean_one() {
        let clean = parsed("genome,ms\n007,1.5\n010,2\n");
        assert_eq!(clean, r#"[#{"genome": "007", "ms": 1.5}, #{"genome": "010", "ms": 2.0}]"#);
        assert_eq!(parsed("My phone;\r\n;\r\nMS;Genome\r\n1,5;007\r\n\r\n2;010\r\n;\r\n"), clean);
        assert_eq!(parsed("genome\t ms \t\n007\t1.5\t\n\"010\"\t2.0\t"), clean);
    }

    #[test]
    fn a_doubtful_table_is_refused_with_its_line() {
        assert_eq!(parsed("a;b\n1;2,5\n2;1.234\n"), "line 3: `1.234` is not a number like the rest of column `b`");
        assert_eq!(parsed("a,b\n1,2,5\n"), "line 2 has a cell under no column name");
        assert_eq!(parsed("1,2\n3,4\n"), "line 1 must name the columns, but holds the number 1");
        assert_eq!(parsed("a,A\n1,2\n"), "two columns are called `a`");
        assert_eq!(parsed("\n"), "it is empty");
    }
}
