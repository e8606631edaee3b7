//! A CSV file that scripts read: an array with one map for each row, keyed by the lower-case column names.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use engine_faces::{CsvFile, CsvRow};
use rhai::{Array, Dynamic, Map};

use super::script::MAX_ELEMENTS;

pub(super) fn read(path: &Path) -> Result<Array> {
    CsvFile::read(path, &[]).and_then(|csv| maps(&csv)).with_context(|| path.display().to_string())
}

fn maps(csv: &CsvFile) -> Result<Array> {
    let names = || csv.header.iter().enumerate().filter(|(_, name)| !name.is_empty());
    ensure!(names().any(|(_, name)| name.starts_with(char::is_alphabetic)), "its first row must name the columns");
    ensure!(!csv.rows.is_empty(), "it has no rows below its header");
    let cells = csv.rows.len() * names().count();
    ensure!(cells <= MAX_ELEMENTS, "it has {cells} cells, and the limit is {MAX_ELEMENTS}");
    let is_numeric: Vec<bool> = (0..csv.header.len()).map(|column| is_numeric(csv, column)).collect();
    csv.check_decimal_marks(|column| is_numeric[column])?;

    let value = |row: &CsvRow, column: usize| -> Result<Dynamic> {
        if !is_numeric[column] {
            return Ok(row.cell(column).into());
        }
        let number = csv.number(row, column).with_context(|| format!("line {}", row.line))?;
        // A gap would fail only for the candidates that happen to need it, long after the search began.
        let missing = || format!("line {}: {} has no number", row.line, csv.header[column]);
        number.map(Dynamic::from_float).with_context(missing)
    };
    let map = |row| names().map(|(column, name)| Ok((name.into(), value(row, column)?))).collect::<Result<Map>>();
    csv.rows.iter().map(|row| map(row).map(Dynamic::from_map)).collect()
}

/// A few words among numbers are mistakes, not a column of text. A genome is text, though it may be all digits.
fn is_numeric(csv: &CsvFile, column: usize) -> bool {
    let cells = || csv.rows.iter().map(|row| csv.number(row, column));
    let numbers = cells().filter(|cell| matches!(cell, Ok(Some(_)))).count();
    csv.header[column] != "genome" && numbers >= cells().filter(Result::is_err).count().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path()).map_or_else(|error| format!("{error:#}"), |rows| format!("{rows:?}"))
    }

    #[test]
    fn a_table_saved_by_a_spreadsheet_reads_like_a_clean_one() {
        let clean = parsed("genome,ms\n007,1.5\n010,2\n");
        assert_eq!(clean, r#"[#{"genome": "007", "ms": 1.5}, #{"genome": "010", "ms": 2.0}]"#);
        assert_eq!(parsed("\u{feff}My phone;\r\n;\r\nMS;Genome\r\n1,5;007\r\n\r\n2;010\r\n;\r\n"), clean);
        assert_eq!(parsed("genome\t ms \t\n007\t1.5\t\n\"010\"\t2.0\t"), clean);
    }

    #[test]
    fn a_doubtful_table_is_refused() {
        for (text, cause) in [
            ("a;b\n1;2,5\n2;1.234\n", "decimals or thousands"),
            ("a,b\n1,2\n2,3 ms\n", "line 3: b is `3 ms`"),
            ("a,b\n1,2\n2,\n", "line 3: b has no number"),
            ("1,2\n3,4\n", "must name the columns"),
            ("a,b\n", "no rows"),
            (&format!("a\n{}", "1\n".repeat(10_001)), "the limit is 10000"),
        ] {
            assert!(parsed(text).contains(cause), "{}", parsed(text));
        }
    }
}
