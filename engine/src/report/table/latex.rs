//! A table as LaTeX floats that fit a two-column article without scaling.
//!
//! A table takes one column if it can, and else the page. If that is not enough, its text wraps, and then it goes on in
//! further floats. Lengths are in points.

use super::{Entry, Table};
use crate::report::markup::{latex, wrap};

/// Those of the class `article`. Most journals' are wider.
const COLUMN_WIDTH: f64 = 229.0;
const PAGE_WIDTH: f64 = 468.0;
/// Of `\small` in a document of 10 points.
const FONT_SIZE: f64 = 9.0;
const PADDING: f64 = 4.0;
/// The widths at which text wraps, in the order in which they are tried.
const TEXT_WIDTHS: [f64; 7] = [330.0, 260.0, 200.0, 150.0, 110.0, 85.0, 65.0];
/// The lines that a page holds under a caption.
const MAX_LINES: usize = 34;

/// A column, with the lines of its heading and of each entry as LaTeX.
struct TypesetColumn {
    alignment: char,
    width: f64,
    heading: Vec<String>,
    entries: Vec<Vec<String>>,
}

pub(super) fn floats(table: &Table) -> String {
    let layout = |most| Vec::from_iter((0..table.columns.len()).map(|column| TypesetColumn::new(table, column, most)));
    let mut columns = Vec::new();
    for most in TEXT_WIDTHS {
        columns = layout(most);
        if total_width(&columns) <= PAGE_WIDTH {
            break;
        }
    }
    let mut floats = "% Needs \\usepackage{booktabs}\n".to_owned();
    let rows = Vec::from_iter(0..table.rows.len());
    let parts = parts(&columns, table.keys);
    let pages = parts.iter().flat_map(|part| pages(part, &rows).into_iter().map(move |rows| (part, rows)));
    for (number, (part, rows)) in pages.enumerate() {
        let caption = match number {
            0 => format!("\\caption{{{}}}\n  \\label{{tab:{}}}", breakable(&table.caption), table.name),
            _ => "\\addtocounter{table}{-1}\\caption[]{Continued.}".to_owned(),
        };
        // Floats of one kind stay in order.
        let kind = if total_width(&columns) <= COLUMN_WIDTH { "table" } else { "table*" };
        floats += &format!(
            "\\begin{{{kind}}}[tp]\n  \\centering\n  {caption}\n  \\smallskip\\small\\setlength{{\\tabcolsep}}{{{PADDING}pt}}\n\
             {}\\end{{{kind}}}\n",
            tabular(part, rows)
        );
    }
    floats
}

impl TypesetColumn {
    fn new(table: &Table, column: usize, most: f64) -> Self {
        let entries: Vec<_> = table.rows.iter().map(|row| lines(&row[column], most)).collect();
        let heading = &table.columns[column];
        // A heading may widen its column to its longest word, or a little to stay on one line.
        let widest = entries.iter().flatten().map(|(_, width)| *width).fold(0.0, f64::max);
        let whole = Some(text_width(heading)).filter(|&width| width <= 1.25 * widest);
        let words = heading.split(' ').map(|word| text_width(word).min(most)).chain(whole);
        let width = words.fold(widest, f64::max);
        Self {
            alignment: if table.is_numeric(column) { 'r' } else { 'l' },
            width,
            heading: wrap(heading, width, text_width).into_iter().map(latex).collect(),
            entries: entries.into_iter().map(|lines| lines.into_iter().map(|(line, _)| line).collect()).collect(),
        }
    }

    /// Several lines as one cell, level with its row at the top (`t`) or the bottom (`b`).
    fn stack(&self, lines: &[String], level: char) -> String {
        match lines {
            [] | [_] => lines.concat(),
            _ => format!(
                "\\begin{{tabular}}[{level}]{{@{{}}{}@{{}}}}{}\\end{{tabular}}",
                self.alignment,
                lines.join("\\\\")
            ),
        }
    }
}

/// An entry's lines as LaTeX, each with its width.
fn lines(entry: &Entry, most: f64) -> Vec<(String, f64)> {
    let styled = |command: &str, text: &str| format!("\\{command}{{{text}}}");
    match entry {
        Entry::Text(text) => wrap(text, most, text_width).iter().map(|line| (latex(line), text_width(line))).collect(),
        Entry::Code(text) => {
            let width = |text: &str| 0.525 * FONT_SIZE * text.chars().count() as f64;
            wrap(text, most, width).iter().map(|line| (styled("texttt", &latex(line)), width(line))).collect()
        }
        Entry::Bold(entry) => {
            lines(entry, most).into_iter().map(|(line, width)| (styled("textbf", &line), 1.16 * width)).collect()
        }
        number => {
            let text = number.shown().replace('-', "−");
            vec![(latex(&text), text_width(&text))]
        }
    }
}

/// In Computer Modern, rounded up. Times and most other fonts are narrower.
fn text_width(text: &str) -> f64 {
    let width = |c: char| match c {
        'i' | 'l' | '.' | ',' | ':' | ';' | '\'' | '[' | ']' => 0.29,
        ' ' | 'f' | 'j' | '-' => 0.35,
        'r' | 's' | 't' | '(' | ')' => 0.41,
        '0'..='9' | 'a' | 'c' | 'e' | 'g' | 'o' | 'z' | '–' | '°' | '/' => 0.52,
        'M' | 'W' => 1.06,
        'm' | 'w' | '%' | 'Δ' => 0.86,
        'a'..='z' => 0.58,
        _ => 0.81,
    };
    FONT_SIZE * text.chars().map(width).sum::<f64>()
}

fn total_width<'a>(columns: impl IntoIterator<Item = &'a TypesetColumn>) -> f64 {
    columns.into_iter().map(|column| column.width + 2.0 * PADDING).sum::<f64>() - 2.0 * PADDING
}

/// Sets of columns that each fit the page. All start with the first `keys`, which name the rows.
fn parts(columns: &[TypesetColumn], keys: usize) -> Vec<Vec<&TypesetColumn>> {
    let keys = (0..=keys).rfind(|&keys| total_width(&columns[..keys]) <= 0.7 * PAGE_WIDTH).unwrap_or(0);
    let mut parts = vec![Vec::from_iter(&columns[..keys])];
    for column in &columns[keys..] {
        if total_width(parts[parts.len() - 1].iter().copied().chain([column])) > PAGE_WIDTH {
            parts.push(Vec::from_iter(&columns[..keys]));
        }
        parts.last_mut().into_iter().for_each(|part| part.push(column));
    }
    parts
}

/// The rows of each float.
fn pages<'a>(columns: &[&TypesetColumn], mut rows: &'a [usize]) -> Vec<&'a [usize]> {
    let mut pages = Vec::new();
    while !rows.is_empty() {
        let heights = rows.iter().scan(0, |height, &row| {
            *height += columns.iter().map(|column| column.entries[row].len()).max().unwrap_or(0);
            Some(*height)
        });
        pages.extend(rows.split_off(..heights.take_while(|&height| height <= MAX_LINES).count().max(1)));
    }
    pages
}

fn tabular(columns: &[&TypesetColumn], rows: &[usize]) -> String {
    let line = |cells: Vec<String>| format!("    {} \\\\\n", cells.join(" & "));
    let alignment: String = columns.iter().map(|column| column.alignment).collect();
    let head = line(columns.iter().map(|column| column.stack(&column.heading, 'b')).collect());
    let row = |&row: &usize| line(columns.iter().map(|column| column.stack(&column.entries[row], 't')).collect());
    let body: String = rows.iter().map(row).collect();
    format!(
        "  \\begin{{tabular}}{{@{{}}{alignment}@{{}}}}\n    \\toprule\n{head}    \\midrule\n{body}    \\bottomrule\n  \\end{{tabular}}\n"
    )
}

/// Running text in which a line can also break within a long word, such as a genome.
fn breakable(text: &str) -> String {
    let word = |word| Vec::from_iter(wrap(word, 0.4 * COLUMN_WIDTH, text_width).into_iter().map(latex));
    text.split(' ').map(|text| word(text).join("\\allowbreak{}")).collect::<Vec<_>>().join(" ")
}
