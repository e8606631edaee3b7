//! A table, as HTML, Markdown, LaTeX and CSV.

mod entry;
mod latex;

use engine_faces::spreadsheet_text;
use engine_runtime::collections::distinct;
pub use entry::{Digits, Entry};

use super::markup::{markdown, xml};

/// Longer text may wrap in the page.
const MAX_UNBROKEN_CHARS: usize = 18;

/// A form in which a table is saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Md,
    Tex,
    Csv,
}

impl Format {
    pub(super) const ALL: [Self; 3] = [Self::Md, Self::Tex, Self::Csv];

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Md => "md",
            Self::Tex => "tex",
            Self::Csv => "csv",
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Md => "Markdown",
            Self::Tex => "LaTeX",
            Self::Csv => "CSV",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Table {
    /// Its file's name, without the ending. It is safe as a LaTeX label too.
    pub(super) name: String,
    pub(super) caption: String,
    /// How many of the first columns name the rows.
    pub(super) keys: usize,
    columns: Vec<String>,
    rows: Vec<Vec<Entry>>,
}

impl Table {
    /// Each row gives its entries with the names of their columns, and all rows have the same columns. A column
    /// with nothing in it is left out.
    pub fn new<S: Into<String>>(
        name: &str,
        caption: impl Into<String>,
        rows: impl IntoIterator<Item = Vec<(S, Entry)>>,
    ) -> Self {
        let rows: Vec<Vec<(S, Entry)>> = rows.into_iter().collect();
        let has_entry = |column: usize| rows.iter().any(|row| row[column].1 != Entry::Missing);
        let kept: Vec<bool> = (0..rows.first().map_or(0, Vec::len)).map(has_entry).collect();
        let keys = kept.iter().take(1).filter(|&&kept| kept).count();
        let mut table =
            Self { name: name.to_owned(), caption: caption.into(), keys, columns: Vec::new(), rows: Vec::new() };
        for row in rows {
            let cells = row.into_iter().zip(&kept).filter(|(_, kept)| **kept);
            let (columns, entries) = cells.map(|((column, entry), _)| (column.into(), entry)).unzip();
            table.columns = columns;
            table.rows.push(entries);
        }
        table
    }

    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Md => self.markdown(),
            Format::Tex => latex::floats(self),
            Format::Csv => self.csv(),
        }
    }

    fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].span().is_some())
    }

    pub(super) fn html(&self) -> String {
        let class = |column: usize| match self.rows.iter().map(|row| row[column].shown().chars().count()).max() {
            _ if self.is_numeric(column) => " class=\"number\"",
            Some(..=MAX_UNBROKEN_CHARS) => " class=\"short\"",
            _ => "",
        };
        let classes: Vec<_> = (0..self.columns.len()).map(class).collect();
        let heading = |(column, class): (&String, &&str)| format!("<th{class}>{}</th>", xml(column));
        let cell = |(entry, class): (&Entry, &&str)| match (entry, xml(&entry.shown())) {
            (Entry::Code(_), text) => format!("<td{class}><code>{text}</code></td>"),
            (Entry::Text(_), text) => format!("<td{class}>{text}</td>"),
            (number, text) => {
                // In a narrow column, the spread goes under its number in one piece.
                let text =
                    text.split_once(' ').map_or(text.clone(), |(own, spread)| format!("{own} <span>{spread}</span>"));
                let text = if matches!(number, Entry::Bold(_)) { format!("<b>{text}</b>") } else { text };
                format!("<td{class}>{text}</td>")
            }
        };
        let row = |row: &Vec<Entry>| format!("<tr>{}</tr>\n", row.iter().zip(&classes).map(cell).collect::<String>());
        let head: String = self.columns.iter().zip(&classes).map(heading).collect();
        let body: String = self.rows.iter().map(row).collect();
        format!("<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>")
    }

    fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let head = line(self.columns.iter().map(|column| markdown(column)).collect());
        let rule = (0..self.columns.len()).map(|column| if self.is_numeric(column) { "--:|" } else { "---|" });
        let cell = |entry: &Entry| match entry {
            Entry::Text(text) | Entry::Code(text) => markdown(text),
            Entry::Bold(number) => format!("**{}**", number.shown()),
            number => number.shown(),
        };
        let body: String = self.rows.iter().map(|row| line(row.iter().map(cell).collect())).collect();
        format!("{head}|{}\n{body}\n{}\n", rule.collect::<String>(), markdown(&self.caption))
    }

    fn csv(&self) -> String {
        let mut records = vec![Vec::new(); 1 + self.rows.len()];
        for (column, name) in self.columns.iter().enumerate() {
            let entries: Vec<_> = self.rows.iter().map(|row| row[column].fields()).collect();
            for suffix in distinct(entries.iter().flatten().map(|(suffix, _)| *suffix)) {
                records[0].push(spreadsheet_text(&format!("{name}{suffix}")));
                for (record, fields) in records[1..].iter_mut().zip(&entries) {
                    let field = fields.iter().find(|(own, _)| *own == suffix);
                    record.push(field.map(|(_, field)| field.clone()).unwrap_or_default());
                }
            }
        }
        let mut writer = csv::Writer::from_writer(Vec::new());
        records.iter().try_for_each(|record| writer.write_record(record)).expect("records of one length, to memory");
        String::from_utf8_lossy(&writer.into_inner().expect("memory takes every byte")).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use engine_task::statistics::Estimate;

    use super::*;

    fn table() -> Table {
        let row = |name: &str, errors: &[f64]| {
            vec![
                ("Run", Entry::text(name)),
                ("Roll", Entry::Missing),
                ("MAE", Entry::mean(Estimate::of(errors.to_vec()), 1)),
            ]
        };
        Table::new("errors", "Errors, 100% ± 1.", [row("=a|<b>_", &[1.0, 2.0, 3.0]), row("[c], d", &[4.125])])
    }

    #[test]
    fn text_stays_text_in_every_form() {
        let markdown =
            "| Run | MAE |\n|---|--:|\n| =a\\|\\<b\\>\\_ | 2.0 ± 1.0 |\n| \\[c\\], d | 4.1 |\n\nErrors, 100% ± 1.\n";
        assert_eq!(table().render(Format::Md), markdown);
        assert_eq!(table().render(Format::Csv), "Run,MAE,MAE ±\n'=a|<b>_,2,1\n\"[c], d\",4.125,\n");
        let latex = table().render(Format::Tex);
        assert!(latex.contains(r"\caption{Errors, 100\% $\pm$ 1.}"), "{latex}");
        assert!(latex.contains("=a\\textbar{}\\textless{}b\\textgreater{}\\_ & 2.0 $\\pm$ 1.0 \\\\\n    {[}c], d &"));
        assert!(table().html().contains("<td class=\"short\">=a|&lt;b&gt;_</td>"));
    }
}
