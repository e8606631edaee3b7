//! From a declaration and records to a table. The report's own tables are declared like a user's.

use std::collections::BTreeMap;

use engine_runtime::collections::distinct;
use engine_task::Task;
use engine_task::statistics::MIN_DRAWS;

use super::column::{Column, ColumnKind};
use super::paired::{self, Difference};
use super::record::{Record, TEST_SET, VALIDATION_SET, group_by};
use super::study::{ONE_RUN, Study, count_range, shown};
use super::table::{Digits, Entry, Table};
use crate::results::common_spreads;
use crate::spec::report::{self, Rows};

type Row<'r> = Vec<&'r Record<'r>>;

/// A declaration whose rows are named by the study's keys and then by `rows`.
pub(super) fn declare(
    study: &Study,
    name: &str,
    caption: &str,
    rows: &[&str],
    columns: &[impl AsRef<str>],
) -> report::Table {
    let labels = [("fitness.w", "w"), ("optimizer.kind", "Optimiser"), ("backbone.layer", "Layer")];
    report::Table {
        name: name.to_owned(),
        caption: Some(caption.to_owned()),
        rows: Some(study.keys.iter().cloned().chain(rows.iter().map(|&name| name.to_owned())).collect()),
        columns: columns.iter().map(|name| name.as_ref().to_owned()).collect(),
        labels: labels.into_iter().map(|(key, label)| (key.to_owned(), label.to_owned())).collect(),
        ..report::Table::default()
    }
}

pub(super) fn tabulate(study: &Study, declared: &report::Table, records: &[Record]) -> Table {
    let tabulation = Tabulation::new(study, declared, records);
    let mut notes = Vec::from_iter(declared.caption.clone());
    let is_relative = tabulation.columns.iter().any(|column| column.quantity == study.task.metric().name);
    if is_relative && common_spreads(study.runs().map(|run| run.info)).is_some() {
        notes.push(
            match declared.from {
                Rows::Trials => {
                    "The runs' labels differ in their spreads, and each trial's error is relative to its own run's."
                }
                _ => "The runs' labels differ in their spreads, so all errors are relative to those of the first run.",
            }
            .to_owned(),
        );
    }
    notes.extend(tabulation.notes());
    let mut columns: Vec<_> = tabulation.keys.iter().map(|key| tabulation.key_column(key)).collect();
    let keys = columns.iter().filter(|(_, entries)| entries.iter().any(|entry| *entry != Entry::Missing)).count();

    let has_metric = tabulation.columns.iter().any(|column| column.kind == ColumnKind::Metric);
    let mut compared = Vec::new();
    for column in &tabulation.columns {
        let fixed = setting_for(column, &declared.digits).map(|&decimals| Digits::Decimals(decimals));
        let (heading, digits) = (tabulation.heading(column), fixed.unwrap_or_else(|| column.digits(records)));
        columns.push((heading.clone(), tabulation.entries(column, digits)));
        if !declared.compare.is_empty() && (column.kind == ColumnKind::Metric || !has_metric) {
            let differences = tabulation.differences(column);
            let entry = |found: &Option<Difference>| Some(Entry::Difference(found.as_ref()?.estimate, digits));
            let entries = differences.iter().map(|found| entry(found).unwrap_or(Entry::Missing));
            columns.push((format!("Δ {heading}"), entries.collect()));
            compared.extend(differences.into_iter().flatten());
        }
    }
    if columns.iter().flat_map(|(_, entries)| entries).any(|entry| matches!(entry, Entry::Bold(_))) {
        notes.push("The best of a column is bold.".to_owned());
    }
    notes.extend(comparison_note(declared, &compared));

    let row = |row: usize| columns.iter().map(|(heading, entries)| (heading, entries[row].clone())).collect();
    let mut table = Table::new(&declared.name, notes.join(" "), (0..tabulation.rows.len()).map(row));
    table.keys = keys;
    table
}

struct Tabulation<'r> {
    task: &'r Task,
    declared: &'r report::Table,
    records: &'r [Record<'r>],
    /// The declared keys of the rows, and then the names of the data where those differ.
    keys: Vec<String>,
    declared_keys: usize,
    /// Swept keys that differ within a row.
    pooled: Vec<&'r str>,
    columns: Vec<Column>,
    rows: Vec<Row<'r>>,
}

impl<'r> Tabulation<'r> {
    fn new(study: &'r Study, declared: &'r report::Table, records: &'r [Record<'r>]) -> Self {
        let columns =
            declared.columns.iter().flat_map(|name| Column::matching(study.task, name, declared.from, records));
        let columns: Vec<Column> = columns.collect();
        let mut keys = distinct(declared.rows.as_ref().unwrap_or(&study.keys).clone());
        let declared_keys = keys.len();
        for set in distinct(columns.iter().filter_map(Column::set_column)) {
            let is_named = keys.iter().chain(&declared.columns).any(|name| name == set);
            if !is_named && values(records, set).len() > 1 {
                keys.push(set.to_owned());
            }
        }
        let mut rows = group_by(records, &keys);
        if let Some(first) = keys.first() {
            let (order, number) = (values(records, first), |row: &Row| row[0].get(first).as_f64());
            rows.sort_by_cached_key(|row| order.iter().position(|value| *value == row[0].text(first)));
            if rows.iter().all(|row| number(row).is_some()) {
                rows.sort_by(|a, b| number(a).unwrap_or_default().total_cmp(&number(b).unwrap_or_default()));
            }
        }
        let is_pooled = |key: &&str| rows.iter().any(|row| values(row.iter().copied(), key).len() > 1);
        let pooled = study.keys.iter().map(String::as_str).filter(is_pooled).collect();
        Self { task: study.task, declared, records, keys, declared_keys, pooled, columns, rows }
    }

    /// A test set is named over its columns, unless all are of the one that the caption names.
    fn heading(&self, column: &Column) -> String {
        let labels = &self.declared.labels;
        let set = column.test_set.as_ref().filter(|_| self.test_sets().len() > 1 && !labels.contains_key(&column.name));
        let heading = setting_for(column, labels).cloned().unwrap_or_else(|| column.heading());
        set.map_or(heading.clone(), |set| format!("{heading} on {}", labels.get(set).unwrap_or(set)))
    }

    fn test_sets(&self) -> Vec<String> {
        match self.declared.from {
            Rows::Tests if !self.keys.iter().any(|key| key == TEST_SET) => values(self.records, TEST_SET),
            _ => distinct(self.columns.iter().filter_map(|column| column.test_set.clone())),
        }
    }

    fn key_column(&self, key: &str) -> (String, Vec<Entry>) {
        let column = Column::new(self.task, key, self.declared.from);
        let entry = |row: &Row| {
            let text = row[0].text(key);
            column.text(self.declared.labels.get(&text).cloned().unwrap_or(text))
        };
        (self.heading(&column), self.rows.iter().map(entry).collect())
    }

    /// All entries that show the same number as the best are bold, unless that is all of them.
    fn entries(&self, column: &Column, digits: Digits) -> Vec<Entry> {
        let entries: Vec<Entry> = self.rows.iter().map(|row| column.entry(row, digits)).collect();
        let is_ranked = self.declared.bold != Some(false) && column.is_comparable(self.records);
        let Some(direction) = column.direction().filter(|_| is_ranked) else { return entries };
        let centres = || entries.iter().filter_map(Entry::span).map(|span| span.centre);
        let best = centres().min_by(|a, b| (direction * a).total_cmp(&(direction * b))).map(|best| digits.of(best));
        let is_best = |centre: f64| Some(digits.of(centre)) == best;
        if centres().all(is_best) {
            return entries;
        }
        let mark = |entry: Entry| match entry.span() {
            Some(span) if is_best(span.centre) => Entry::Bold(Box::new(entry)),
            _ => entry,
        };
        entries.into_iter().map(mark).collect()
    }

    /// Each row's difference from the row that has the values of `compare`, and its own of the other keys.
    fn differences(&self, column: &Column) -> Vec<Option<Difference>> {
        let compare = &self.declared.compare;
        let is_reference = |row: &Row| compare.iter().all(|(key, value)| row[0].text(key) == shown(key, value));
        let references: Vec<&Row> = self.rows.iter().filter(|row| is_reference(row)).collect();
        let difference = |row: &Row| {
            let others = || self.keys[..self.declared_keys].iter().filter(|key| !compare.contains_key(*key));
            let reference = references.iter().filter(|_| !is_reference(row)).find(|reference| {
                others().all(|key| reference[0].text(key) == row[0].text(key))
                    && column.is_comparable(row.iter().chain(**reference).copied())
            });
            paired::difference(self.task, column, row, reference?)
        };
        self.rows.iter().map(difference).collect()
    }

    /// What the numbers were measured on, and what they are summed up over.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let is_validated = self.columns.iter().any(|column| column.set_column() == Some(VALIDATION_SET));
        match &values(self.records, VALIDATION_SET)[..] {
            [set] if is_validated => notes.push(format!("Validated on {set}.")),
            _ if is_validated => notes.push("Errors on different validation sets cannot be compared.".to_owned()),
            _ => {}
        }
        if let [set] = &self.test_sets()[..] {
            notes.push(format!("Tested on {set}."));
        }
        let Some(n) = count_range(self.rows.iter().map(Vec::len)) else {
            return [notes, vec![ONE_RUN.to_owned()]].concat();
        };
        let are_repeats = self.rows.iter().all(|row| values(row.iter().copied(), "repeat").len() == row.len());
        let over = match &self.pooled[..] {
            [] if are_repeats => "repeats".to_owned(),
            [] => "values".to_owned(),
            keys => format!("values, which also differ in {}", keys.join(" and ")),
        };
        let has_range = self.columns.iter().any(|column| matches!(column.kind, ColumnKind::Size | ColumnKind::Count));
        let ranges = if has_range { "; sizes and counts are the median (range)" } else { "" };
        notes.push(format!("Mean ± standard deviation over n = {n} {over}{ranges}."));
        notes
    }
}

fn values<'r>(records: impl IntoIterator<Item = &'r Record<'r>>, name: &str) -> Vec<String> {
    distinct(records.into_iter().map(|record| record.text(name)))
}

/// What is set for `test_mae` holds for `test_mae@biwi` too.
fn setting_for<'s, T>(column: &Column, settings: &'s BTreeMap<String, T>) -> Option<&'s T> {
    settings.get(&column.name).or_else(|| settings.get(column.name.split_once('@')?.0))
}

fn comparison_note(declared: &report::Table, differences: &[Difference]) -> Option<String> {
    let reference = declared.compare.iter().map(|(key, value)| (key, shown(key, value)));
    let reference = reference.map(|(key, value)| format!("{} = {value}", declared.labels.get(key).unwrap_or(key)));
    let reference = reference.collect::<Vec<_>>().join(", ");
    if differences.is_empty() {
        let note = format!("No other row was measured on the same data as that with {reference}, so none is compared.");
        return (!declared.compare.is_empty()).then_some(note);
    }
    let range = |counts: Vec<usize>| count_range(counts.into_iter()).unwrap_or("1".to_owned());
    let seeds = format!("the seeds (n = {})", range(differences.iter().map(|one| one.repeats).collect()));
    let groups: Vec<usize> = differences.iter().filter_map(|one| one.groups).collect();
    let over = match groups.len() {
        0 => seeds,
        count if count == differences.len() => format!("{seeds} and the test groups (n = {})", range(groups)),
        _ => format!("{seeds}, and for test errors also over the test groups (n = {})", range(groups)),
    };
    let mut note = format!("Δ is the paired difference from {reference}, with a 95% interval over {over}.");
    if differences.iter().any(|one| one.estimate.spread.is_none()) {
        note += &format!(" With fewer than {MIN_DRAWS} seeds or groups, n is too small to tell.");
    }
    if differences.iter().any(|one| one.estimate.spread.is_some_and(|spread| spread >= one.estimate.mean.abs())) {
        note += " Where an interval holds zero, this n cannot tell which is better.";
    }
    Some(note)
}
