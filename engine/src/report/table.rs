//! A table, as HTML, Markdown, LaTeX and CSV.

use super::Estimate;
use super::markup::{latex, markdown, spreadsheet, xml};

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

/// What a table holds in one row and column.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Text(String),
    /// Text in a fixed-width font, such as a genome.
    Code(String),
    /// Shown with the given number of decimals. CSV keeps every digit, and gives the spread a column of its own.
    Number(Estimate, usize),
    Missing,
}

impl Entry {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn count(count: usize) -> Self {
        Self::number(count as f64, 0)
    }

    pub fn number(value: impl Into<Option<f64>>, decimals: usize) -> Self {
        Self::mean(value.into(), decimals)
    }

    /// The mean, and the standard deviation if there are several values.
    pub fn mean(values: impl IntoIterator<Item = f64>, decimals: usize) -> Self {
        Estimate::of(values).map_or(Self::Missing, |estimate| Self::Number(estimate, decimals))
    }

    pub(super) fn shown(&self) -> String {
        match *self {
            Self::Text(ref text) | Self::Code(ref text) => text.clone(),
            Self::Number(Estimate { mean, spread: Some(spread) }, decimals) if spread > 0.0 => {
                format!("{} ± {}", digits(mean, decimals), digits(spread, decimals))
            }
            Self::Number(Estimate { mean, .. }, decimals) => digits(mean, decimals),
            Self::Missing => "–".to_owned(),
        }
    }

    fn spread(&self) -> Option<f64> {
        if let Self::Number(estimate, _) = self { estimate.spread } else { None }
    }
}

/// Whole numbers get commas between their thousands.
pub(super) fn digits(value: f64, decimals: usize) -> String {
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 && value.is_finite() {
        let first_digit = usize::from(text.starts_with('-'));
        for place in (first_digit + 1..=text.len().saturating_sub(3)).rev().step_by(3) {
            text.insert(place, ',');
        }
    }
    text
}

#[derive(Debug, Clone)]
pub struct Table {
    /// Its file's name, without the ending.
    pub(super) name: String,
    pub(super) caption: String,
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
        let mut table = Self { name: name.to_owned(), caption: caption.into(), columns: Vec::new(), rows: Vec::new() };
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
            Format::Tex => self.latex(),
            Format::Csv => self.csv(),
        }
    }

    /// For each column, `number` if it holds numbers and `text` if not.
    fn by_kind<'a>(&self, number: &'a str, text: &'a str) -> Vec<&'a str> {
        let is_numeric = |column: usize| self.rows.iter().any(|row| matches!(row[column], Entry::Number(..)));
        (0..self.columns.len()).map(|column| if is_numeric(column) { number } else { text }).collect()
    }

    pub(super) fn html(&self) -> String {
        let classes = self.by_kind(" class=\"number\"", "");
        let heading = |(column, class): (&String, &&str)| format!("<th{class}>{}</th>", xml(column));
        let cell = |(entry, class): (&Entry, &&str)| match entry {
            Entry::Code(text) => format!("<td><code>{}</code></td>", xml(text)),
            _ => format!("<td{class}>{}</td>", xml(&entry.shown())),
        };
        let row = |row: &Vec<Entry>| format!("<tr>{}</tr>\n", row.iter().zip(&classes).map(cell).collect::<String>());
        let head: String = self.columns.iter().zip(&classes).map(heading).collect();
        let body: String = self.rows.iter().map(row).collect();
        format!("<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>")
    }

    fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let head = line(self.columns.iter().map(|column| markdown(column)).collect());
        let rule = self.by_kind("--:", "---").join("|");
        let row = |row: &Vec<Entry>| line(row.iter().map(|entry| markdown(&entry.shown())).collect());
        format!("{head}|{rule}|\n{}\n{}\n", self.rows.iter().map(row).collect::<String>(), markdown(&self.caption))
    }

    fn latex(&self) -> String {
        let line = |cells: Vec<String>| format!("    {} \\\\\n", cells.join(" & "));
        let cell = |entry: &Entry| match entry {
            Entry::Code(text) => format!("\\texttt{{{}}}", latex(text)),
            _ => latex(&entry.shown()),
        };
        let head = line(self.columns.iter().map(|column| latex(column)).collect());
        let body: String = self.rows.iter().map(|row| line(row.iter().map(cell).collect())).collect();
        let (caption, label, alignment) = (latex(&self.caption), &self.name, self.by_kind("r", "l").concat());
        format!(
            r"% Needs \usepackage{{booktabs,graphicx}}
\begin{{table}}
  \centering
  \caption{{{caption}}}
  \label{{tab:{label}}}
  \resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{\begin{{tabular}}{{{alignment}}}
    \toprule
{head}    \midrule
{body}    \bottomrule
  \end{{tabular}}}}
\end{{table}}
"
        )
    }

    fn csv(&self) -> String {
        let mut records = vec![Vec::new(); 1 + self.rows.len()];
        for (column, name) in self.columns.iter().enumerate() {
            let entries = || self.rows.iter().map(|row| &row[column]);
            let mut push = |name: &str, field: fn(&Entry) -> String| {
                let fields = std::iter::once(spreadsheet(name)).chain(entries().map(field));
                records.iter_mut().zip(fields).for_each(|(record, field)| record.push(field));
            };
            push(name, |entry| match entry {
                Entry::Text(text) | Entry::Code(text) => spreadsheet(text),
                Entry::Number(estimate, _) => estimate.mean.to_string(),
                Entry::Missing => String::new(),
            });
            if entries().any(|entry| entry.spread().is_some()) {
                push(&format!("{name} ±"), |entry| {
                    entry.spread().map(|spread| spread.to_string()).unwrap_or_default()
                });
            }
        }
        let mut writer = csv::Writer::from_writer(Vec::new());
        records.iter().try_for_each(|record| writer.write_record(record)).expect("records of one length, to memory");
        String::from_utf8_lossy(&writer.into_inner().expect("memory takes every byte")).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let row = |name: &str, errors: &[f64]| {
            vec![("Run", Entry::text(name)), ("Roll", Entry::Missing), ("MAE", Entry::mean(errors.to_vec(), 1))]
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
        assert!(table().html().contains("<td>=a|&lt;b&gt;_</td>"));
    }

    #[test]
    fn thousands_are_grouped() {
        assert_eq!(
            [999.0, 1000.0, -559_315.0, 7_020_293.0].map(|n| digits(n, 0)),
            ["999", "1,000", "-559,315", "7,020,293"]
        );
    }
}
