//! What a table of one's own labels seems to be for, going by its header and its cells.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use engine_faces::{CsvFile, is_image_name};
use engine_task::{Settings, TaskKind};

/// A column with one of these names is taken for the label, whatever others there are.
const LABEL_NAMES: [&str; 4] = ["label", "class", "category", "target"];
const GROUP_NAMES: [&str; 5] = ["person", "subject", "identity", "patient", "video"];
/// Columns that describe a row, and are no label.
const OTHER_NAMES: [&str; 15] = [
    "",
    "#",
    "id",
    "index",
    "unnamed: 0",
    "split",
    "fold",
    "frame",
    "group",
    "x0",
    "y0",
    "x1",
    "y1",
    "box_kind",
    "box kind",
];

/// The default is a pose, in the columns that a table has by default.
#[derive(Default)]
pub struct Proposal {
    pub task: Settings,
    /// The column of the images, unless it is `image`.
    pub image: Option<String>,
    /// The dataset file's `group`, unless the table has a column of that name.
    pub group: Option<String>,
    /// Further columns that could be labels.
    pub others: Vec<String>,
}

impl Proposal {
    pub fn for_table(path: &Path) -> Result<Self> {
        let table = CsvFile::read(path, &[])?;
        let has = |name: &str| table.position(name).is_some();
        let names_images =
            |&column: &usize| cells(&table, column).next().is_some_and(|cell| is_image_name(cell.as_ref()));
        let image = table.position("image").or_else(|| (0..table.header.len()).find(names_images));
        let mut proposal = Self {
            image: image.filter(|_| !has("image")).map(|column| table.header[column].clone()),
            group: GROUP_NAMES.into_iter().find(|name| has(name) && !has("group")).map(String::from),
            ..Self::default()
        };
        if has("yaw") && has("pitch") {
            return Ok(proposal);
        }

        let is_candidate = |(column, name): &(usize, &String)| {
            let is_id = name.ends_with("_id") && !LABEL_NAMES.iter().any(|label| name.starts_with(label));
            Some(*column) != image && !is_id && !OTHER_NAMES.iter().chain(&GROUP_NAMES).any(|other| other == name)
        };
        let candidates = table.header.iter().enumerate().filter(is_candidate);
        let labels: Vec<_> = candidates.filter_map(|(column, name)| Some((name, kind_of(&table, column)?))).collect();
        let named = labels.iter().find(|(name, _)| LABEL_NAMES.contains(&name.as_str()));
        let Some(&(first, kind)) = named.or(labels.first()) else { return Ok(proposal) };
        let joins_first = |own: TaskKind| named.is_none() && [own, kind] == [TaskKind::Regression; 2];
        let (chosen, others): (Vec<_>, Vec<_>) =
            labels.iter().partition(|(name, own)| *name == first || joins_first(*own));
        let names = |columns: Vec<&(&String, TaskKind)>| columns.into_iter().map(|(name, _)| (*name).clone()).collect();
        proposal.task = Settings { kind, columns: names(chosen) };
        proposal.others = names(others);
        // Faces often repeat, so a pose is not split without the user's word on that.
        if !has("group") {
            proposal.group.get_or_insert("none".into());
        }
        Ok(proposal)
    }

    /// What was chosen, a sentence to a line.
    pub fn in_words(&self) -> Vec<String> {
        let task = match self.task.kind {
            TaskKind::Pose => "The task is head pose".to_owned(),
            kind => {
                format!("The task is {kind} of {}; change it in the experiment's [task]", self.task.columns.join(", "))
            }
        };
        let others = (!self.others.is_empty()).then(|| format!("Also possible as labels: {}", self.others.join(", ")));
        let group = self.group.as_deref().map(|group| match group {
            "none" => {
                "The images are taken as unrelated; if some show one person or thing, set `group` in the dataset file"
                    .into()
            }
            column => format!("Images with the same {column} stay on one side of a split"),
        });
        [Some(task), others, group].into_iter().flatten().map(|line| line.replace(char::is_control, "?")).collect()
    }
}

/// Those that are not empty.
fn cells(table: &CsvFile, column: usize) -> impl Iterator<Item = &str> {
    table.rows.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
}

/// `None` for a column with one value, or with text that hardly repeats.
fn kind_of(table: &CsvFile, column: usize) -> Option<TaskKind> {
    let distinct = cells(table, column).collect::<HashSet<_>>().len();
    let repeats = 2 * distinct <= cells(table, column).count();
    let numbers = table.rows.iter().map(|row| table.number(row, column)).collect::<Result<Vec<_>>>();
    let is_named_as_class = ["label", "class", "category"].iter().any(|name| table.header[column].starts_with(name));
    let are_codes = |numbers: &[Option<f64>]| {
        repeats && (distinct == 2 || is_named_as_class) && numbers.iter().flatten().all(|number| number.fract() == 0.0)
    };
    match numbers {
        _ if distinct < 2 => None,
        Ok(numbers) if !are_codes(&numbers) => Some(TaskKind::Regression),
        _ => repeats.then_some(TaskKind::Classification),
    }
}
