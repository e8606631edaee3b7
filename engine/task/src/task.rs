//! What a model puts out, as fitted to the labels that it trains on.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::pose::{Motion, Pose, angle_between};
use crate::settings::{Settings, TaskKind};
use crate::statistics::{mean, quantile};

const ANGLES: [&str; 3] = ["yaw", "pitch", "roll"];
const MAX_CLASSES: usize = 1000;
/// Result tables and `predict` use these names themselves.
const RESERVED: &str = "run repeat model genome rank dataset image n missed mae relative_mae accuracy log_loss role \
                        head_weights head_mb total_mb total_mflops group frame time track box landmarks probability \
                        probabilities uncertainty";
pub const UNCERTAINTY: &str = "uncertainty";

/// What a dataset says of one image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Label {
    Pose(Pose),
    /// One for each column, with `None` for a gap.
    Numbers(Vec<Option<f64>>),
    Class(Option<String>),
}

impl Label {
    pub fn pose(&self) -> Option<Pose> {
        if let Self::Pose(pose) = self { Some(*pose) } else { None }
    }

    pub fn is_missing(&self) -> bool {
        match self {
            Self::Pose(_) => false,
            Self::Numbers(numbers) => numbers.iter().all(Option::is_none),
            Self::Class(class) => class.is_none(),
        }
    }

    /// The label of the image after `motion`. Only a pose moves with the pixels.
    pub fn after(&self, motion: Motion) -> Self {
        self.pose().map_or_else(|| self.clone(), |pose| Self::Pose(pose.after(motion)))
    }

    /// Its number for each angle or column. A class has none.
    pub fn numbers(&self) -> Vec<Option<f64>> {
        match self {
            Self::Pose(pose) => {
                [Some(pose.yaw), Some(pose.pitch), pose.roll].map(|angle| angle.map(f64::from)).to_vec()
            }
            Self::Numbers(numbers) => numbers.clone(),
            Self::Class(_) => Vec::new(),
        }
    }

    pub fn class(&self) -> Option<&str> {
        if let Self::Class(class) = self { class.as_deref() } else { None }
    }
}

/// What a model says of one image.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// For a classifier, the likeliest class.
    pub label: Label,
    /// Of each of a classifier's classes, in their order.
    pub probabilities: Vec<f64>,
    /// The expected absolute error: of each column, or the mean over a pose's angles. It is empty if the model gives
    /// none, as a classifier never does.
    pub uncertainty: Vec<f32>,
}

impl Answer {
    /// Of the class that it gives.
    pub fn probability(&self) -> Option<f64> {
        self.probabilities.iter().copied().reduce(f64::max)
    }
}

/// A numeric column. A network learns `(number - centre) / spread`, so that the column's scale does not matter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The median of the training labels.
    pub centre: f64,
    /// Their mean distance from it.
    pub spread: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Task {
    /// The network has three outputs. Without `roll` the third has never trained, and is never read.
    Pose {
        roll: bool,
    },
    Regression {
        columns: Vec<Column>,
    },
    /// The network has a logit for each class.
    Classification {
        column: String,
        classes: Vec<String>,
    },
}

impl Default for Task {
    fn default() -> Self {
        Self::Pose { roll: true }
    }
}

impl Task {
    /// The task of a model that trains on `labels`.
    pub fn fit<'a>(settings: &Settings, labels: impl IntoIterator<Item = &'a Label>) -> Result<Self> {
        let labels: Vec<_> = labels.into_iter().collect();
        Ok(match settings.kind {
            TaskKind::Pose => {
                Self::Pose { roll: labels.iter().any(|label| label.pose().is_some_and(|pose| pose.roll.is_some())) }
            }
            TaskKind::Regression => {
                let numbers = |place: usize| labels.iter().filter_map(|label| label.numbers()[place]).collect();
                let columns =
                    settings.columns.iter().enumerate().map(|(place, name)| Column::fit(name, numbers(place)));
                Self::Regression { columns: columns.collect::<Result<_>>()? }
            }
            TaskKind::Classification => {
                let column = settings.columns[0].clone();
                Self::Classification { classes: classes(&column, &labels)?, column }
            }
        })
    }

    /// The settings that read this task's labels from a dataset.
    pub fn settings(&self) -> Settings {
        let (kind, columns) = match self {
            Self::Pose { .. } => (TaskKind::Pose, Vec::new()),
            Self::Regression { columns } => {
                (TaskKind::Regression, columns.iter().map(|one| one.name.clone()).collect())
            }
            Self::Classification { column, .. } => (TaskKind::Classification, vec![column.clone()]),
        };
        Settings { kind, columns }
    }

    /// What tables call each angle or column. A name that they use themselves gets a `_` after it.
    pub fn names(&self) -> Vec<String> {
        let Settings { kind: TaskKind::Regression | TaskKind::Classification, columns } = self.settings() else {
            return ANGLES.map(String::from).to_vec();
        };
        let is_reserved = |name: &str| RESERVED.split_whitespace().any(|reserved| reserved == name);
        columns.into_iter().map(|name| if is_reserved(&name) { name + "_" } else { name }).collect()
    }

    /// What tables call each number of an [`Answer::uncertainty`].
    pub fn uncertainty_names(&self) -> Vec<String> {
        match self {
            Self::Classification { .. } => Vec::new(),
            Self::Regression { columns } if columns.len() > 1 => {
                self.names().iter().map(|name| format!("{UNCERTAINTY}_{name}")).collect()
            }
            _ => vec![UNCERTAINTY.to_owned()],
        }
    }

    /// An [`Answer::uncertainty`] as one number, in the units of the task's metric.
    pub fn overall_uncertainty(&self, uncertainty: &[f32]) -> Option<f64> {
        let numbers = uncertainty.iter().map(|&number| f64::from(number));
        match self {
            Self::Regression { columns } if columns.len() > 1 => {
                mean(numbers.zip(columns).map(|(number, column)| number / column.spread))
            }
            _ => mean(numbers),
        }
    }

    /// How many numbers the network puts out for an image.
    pub fn outputs(&self) -> usize {
        if let Self::Classification { classes, .. } = self { classes.len() } else { self.label_width() }
    }

    /// How many numbers [`Self::encode`] gives.
    pub fn label_width(&self) -> usize {
        match self {
            Self::Pose { .. } => ANGLES.len(),
            Self::Regression { columns } => columns.len(),
            Self::Classification { .. } => 1,
        }
    }

    /// A label as the network learns it. A class that the task lacks is an error.
    pub fn encode(&self, label: &Label) -> Result<Vec<f32>> {
        Ok(match (self, label) {
            (Self::Pose { roll }, Label::Pose(pose)) => {
                Pose { roll: pose.roll.filter(|_| *roll), ..*pose }.to_array().to_vec()
            }
            (Self::Regression { columns }, Label::Numbers(numbers)) => {
                let standardised = |(column, number): (&Column, &Option<f64>)| {
                    number.map_or(f32::NAN, |number| ((number - column.centre) / column.spread) as f32)
                };
                columns.iter().zip(numbers).map(standardised).collect()
            }
            (Self::Classification { .. }, Label::Class(None)) => vec![f32::NAN],
            (Self::Classification { column, classes }, Label::Class(Some(class))) => {
                let index = self.class_index(class).with_context(|| {
                    format!(
                        "its `{column}` is `{class}`, which no training image has\n\
                         hint: the classes are {:.300}; train on that one too, or leave it out with `exclude` in the \
                         dataset file",
                        classes.join(", ")
                    )
                })?;
                vec![index as f32]
            }
            _ => bail!("its label is of another kind than the task's"),
        })
    }

    pub fn class_index(&self, class: &str) -> Option<usize> {
        let Self::Classification { classes, .. } = self else { return None };
        classes.binary_search_by_key(&folded(class), |known| folded(known)).ok()
    }

    /// `label`, with a class spelled as the task's own.
    pub fn spelled(&self, label: &Label) -> Label {
        match (self, label.class().and_then(|class| self.class_index(class))) {
            (Self::Classification { classes, .. }, Some(index)) => Label::Class(Some(classes[index].clone())),
            _ => label.clone(),
        }
    }

    /// The answer in a network's outputs for one image.
    pub fn decode(&self, outputs: &[f32]) -> Answer {
        let mut probabilities = Vec::new();
        let label = match self {
            Self::Pose { roll } => {
                let [yaw, pitch, third] = [0, 1, 2].map(|angle| angle_between(outputs[angle], 0.0));
                Label::Pose(Pose { yaw, pitch, roll: roll.then_some(third) })
            }
            Self::Regression { columns } => {
                let number =
                    |(column, &output): (&Column, &f32)| Some(column.centre + column.spread * f64::from(output));
                Label::Numbers(columns.iter().zip(outputs).map(number).collect())
            }
            Self::Classification { classes, .. } => {
                probabilities = log_softmax(outputs).map(|logarithm| f64::from(logarithm).exp()).collect();
                Label::Class(Some(classes[likeliest(outputs)].clone()))
            }
        };
        Answer { label, probabilities, uncertainty: Vec::new() }
    }

    /// A class, or each angle to a tenth of a degree, or each column's number to a hundredth of its spread.
    pub fn cells(&self, label: &Label) -> Vec<String> {
        let decimals =
            |place: usize| if let Self::Regression { columns } = self { columns[place].decimals() } else { 1 };
        let cell = |(place, number): (usize, Option<f64>)| number.map(|number| format!("{number:.*}", decimals(place)));
        let numbers = label.numbers().into_iter().enumerate().map(|number| cell(number).unwrap_or_default());
        numbers.chain(label.class().map(str::to_owned)).collect()
    }

    /// [`Self::cells`] in one line, with `?` for a gap.
    pub fn in_words(&self, label: &Label) -> String {
        Vec::from_iter(self.cells(label).into_iter().map(|cell| if cell.is_empty() { "?".into() } else { cell }))
            .join(", ")
    }

    /// The answer that lies `share` of the way from one to another.
    pub fn between(&self, from: &Answer, to: &Answer, share: f32) -> Answer {
        let mix = |from: f64, to: f64| from + f64::from(share) * (to - from);
        let probabilities = Vec::from_iter(from.probabilities.iter().zip(&to.probabilities).map(|(a, b)| mix(*a, *b)));
        let label = match (self, &from.label, &to.label) {
            (_, Label::Pose(from), Label::Pose(to)) => Label::Pose(from.towards(*to, share)),
            (Self::Classification { classes, .. }, ..) => {
                let likeliest = likeliest(&Vec::from_iter(probabilities.iter().map(|&share| share as f32)));
                Label::Class(Some(classes[likeliest].clone()))
            }
            (_, from, to) => {
                Label::Numbers(from.numbers().into_iter().zip(to.numbers()).map(|(a, b)| Some(mix(a?, b?))).collect())
            }
        };
        let uncertainty = from.uncertainty.iter().zip(&to.uncertainty).map(|(a, b)| a + share * (b - a)).collect();
        Answer { label, probabilities, uncertainty }
    }

    /// Which range an encoded label lies in, for training that shows rare ranges more often.
    pub fn stratum(&self, label: &[f32]) -> i32 {
        match self {
            Self::Pose { .. } => (label[0].abs() / 15.0).min(5.0) as i32,
            Self::Regression { .. } => label[0].clamp(-3.0, 3.0).round() as i32,
            Self::Classification { .. } => label[0] as i32,
        }
    }
}

impl Column {
    /// Enough to show a hundredth of its spread.
    pub fn decimals(&self) -> usize {
        (2.0 - self.spread.log10().floor()).max(0.0) as usize
    }

    fn fit(name: &str, numbers: Vec<f64>) -> Result<Self> {
        let centre = quantile(numbers.iter().copied(), 0.5);
        let centre = centre.with_context(|| format!("no training image has a number in the column `{name}`"))?;
        let spread = mean(numbers.iter().map(|number| (number - centre).abs())).unwrap_or_default();
        ensure!(
            spread != 0.0,
            "every training image has {centre} in the column `{name}`, so there is nothing to learn"
        );
        ensure!(spread.is_finite(), "the numbers in the column `{name}` are too large");
        Ok(Self { name: name.to_owned(), centre, spread })
    }
}

/// Sorted, and each in its commonest spelling.
fn classes(column: &str, labels: &[&Label]) -> Result<Vec<String>> {
    let mut spellings = BTreeMap::<String, BTreeMap<&str, usize>>::new();
    for class in labels.iter().filter_map(|label| label.class()) {
        *spellings.entry(folded(class)).or_default().entry(class).or_default() += 1;
    }
    let commonest = spellings.into_values().filter_map(|counts| counts.into_iter().max_by_key(|(_, count)| *count));
    let classes: Vec<_> = commonest.map(|(class, _)| class.to_owned()).collect();
    match &classes[..] {
        [] => bail!("no training image has a class in the column `{column}`"),
        [only] => bail!(
            "the training images have one class only, `{only}`, in the column `{column}`\nhint: classification needs two or more"
        ),
        _ if classes.len() > MAX_CLASSES => bail!(
            "the column `{column}` has {} classes, and the limit is {MAX_CLASSES}\nhint: if it holds numbers, set `task.kind = \"regression\"`",
            classes.len()
        ),
        _ => Ok(classes),
    }
}

/// `Happy` and `happy` are one class, but the letters `A` and `a` are two.
fn folded(class: &str) -> String {
    if class.chars().count() > 1 { class.to_lowercase() } else { class.to_owned() }
}

pub(crate) fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let largest = logits[likeliest(logits)];
    let total = logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln();
    logits.iter().map(move |logit| logit - largest - total)
}

/// The first of the largest.
pub(crate) fn likeliest(logits: &[f32]) -> usize {
    (0..logits.len()).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap_or_default()
}
