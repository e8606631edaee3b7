//! The nodes of a plan. A stage only coordinates: it asks the executor for jobs and turns their results into rows.

mod evaluate;
mod features;
mod finish;
mod footing;
mod rank;
mod search;

use std::sync::Arc;

use anyhow::Result;
use engine_model::file::Stored;
use engine_nn::head::Genome;
use engine_runtime::key::Key;
pub use evaluate::test_rows;
pub use features::Features;
pub use finish::{Final, Test};
pub use footing::{Footing, Footings};
pub use rank::Rank;
pub use search::Search;

use crate::data::Data;
use crate::executor::{Done, Executor, Span};
use crate::few_shot;
use crate::fitness::Training;
use crate::jobs::{Curve, TrainingJob, Work};
use crate::results::{EpochRow, Tables, TimingRow};

#[allow(clippy::large_enum_variant, reason = "a run has only a few stages")]
pub enum Stage {
    /// Done while planning, since all later keys depend on it. So is the split.
    Dataset(Arc<Data>),
    Split,
    Features(Features),
    Search(Arc<Search>),
    Rank(Rank),
    Final(Final),
    Test(Test),
    FewShot(few_shot::Stage),
    /// Done last of all, on whatever the runs have produced.
    Report,
}

/// What a stage gives. Its rows have no run yet, since several runs may share it.
#[derive(Default)]
pub struct Output {
    pub tables: Tables,
    pub product: Product,
}

/// What a stage hands to those after it.
#[derive(Default)]
#[allow(clippy::large_enum_variant, reason = "a run has only a few stages")]
pub enum Product {
    #[default]
    Nothing,
    /// The candidates that can win, the fittest first, or why there are none.
    Candidates(Result<Vec<Candidate>, String>),
    Head(Head),
    /// What the validation persons of a few-shot run chose.
    Choices(Vec<few_shot::Choice>),
    Tested(Arc<few_shot::Tested>),
}

#[derive(Debug, Clone)]
pub struct Candidate {
    pub genome: Genome,
    pub fitness: f64,
    pub training: Training,
}

/// The result of a final training.
#[derive(Debug, Clone)]
pub struct Head {
    /// The keys in the store of the trainings that it averages.
    pub members: Vec<Key>,
    pub genome: Genome,
    /// 1 for the winner.
    pub rank: usize,
    /// The layer of the features that it takes.
    pub layer: String,
    pub stored: Stored,
}

/// What a running stage has to work with.
pub struct Context<'a> {
    pub executor: &'a Executor<'a>,
    /// The jobs of a lower one go first.
    pub priority: usize,
    /// The stage's name, for log lines.
    pub name: &'a str,
    /// The outputs of the stages directly before it.
    pub inputs: &'a [&'a Output],
}

impl Context<'_> {
    pub fn run<W: Work>(&self, jobs: &[W]) -> Result<Vec<Done<W::Output>>> {
        self.executor.run(jobs, self.priority)
    }

    /// The stage before this one that ranked candidates, and its candidates.
    fn candidates(&self) -> Result<(&Output, &[Candidate])> {
        let ranked = self.inputs.iter().find_map(|input| match &input.product {
            Product::Candidates(candidates) => Some((*input, candidates)),
            _ => None,
        });
        match ranked.expect("the plan puts a ranking before this stage") {
            (output, Ok(candidates)) => Ok((output, candidates)),
            (_, Err(reason)) => anyhow::bail!("{reason}"),
        }
    }
}

impl Stage {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dataset(_) => "dataset",
            Self::Split => "split",
            Self::Features(_) => "features",
            Self::Search(_) => "search",
            Self::Rank(_) => "rank",
            Self::Final(_) => "final",
            Self::Test(_) => "test",
            Self::FewShot(stage) => stage.kind(),
            Self::Report => "report",
        }
    }

    pub fn run(&self, context: &Context) -> Result<Output> {
        match self {
            Self::Dataset(data) => {
                let row = timing("dataset", data.name(), None, data.dataset.samples.len() as u64);
                let timings = vec![TimingRow { cached: data.cached, seconds: data.seconds, ..row }];
                Ok(Tables { timings, ..Tables::default() }.into())
            }
            Self::Split | Self::Report => Ok(Output::default()),
            Self::Features(features) => features.run(context),
            Self::Search(search) => search.run(context),
            Self::Rank(rank) => rank.run(context),
            Self::Final(training) => training.run(context),
            Self::Test(test) => test.run(context),
            Self::FewShot(stage) => stage.run(context),
        }
    }
}

impl From<Tables> for Output {
    fn from(tables: Tables) -> Self {
        Self { tables, product: Product::Nothing }
    }
}

pub fn timing(stage: &str, subject: impl ToString, computed: Option<Span>, samples: u64) -> TimingRow {
    TimingRow {
        stage: stage.to_owned(),
        subject: subject.to_string(),
        cached: computed.is_none(),
        seconds: computed.map_or(0.0, |span| span.seconds()),
        samples,
        ..TimingRow::default()
    }
}

/// Far from the small seeds of the repeats, which would otherwise share trainings that count as independent.
fn fresh_seed(purpose: &str, seed: u64, round: usize) -> u64 {
    let [a, b, c, d, ..] = *Key::of(&(purpose, seed, round)).as_bytes();
    u32::from_le_bytes([a, b, c, d]).into()
}

/// Adds a training's epochs and its time, and returns the samples that it trained on.
pub fn record_training(tables: &mut Tables, phase: &str, stage: &str, job: &TrainingJob, done: &Done<Curve>) -> u64 {
    let genome = job.design.to_string();
    tables.epochs.extend(done.output.epochs.iter().zip(1..).map(|(epoch, number)| EpochRow {
        genome: genome.clone(),
        phase: phase.to_owned(),
        train_seed: job.settings.seed,
        epoch: number,
        train_loss: epoch.train_loss,
        val_mae: epoch.val_mae,
        ..EpochRow::default()
    }));
    let samples = done.output.epochs.len() as u64 * job.images();
    tables.timings.push(timing(stage, genome, done.computed, samples));
    samples
}
