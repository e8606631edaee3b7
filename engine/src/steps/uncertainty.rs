//! Giving a trained head the branch that says how far off each of its answers is expected to be.

use anyhow::{Context as _, Result};
use engine_model::file::encode_head;
use engine_model::uncertainty::{self, Evidence, Observed};
use engine_nn::infer::{Precision, Runner};
use engine_nn::train::{self, Loss, Settings};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::job::{Job, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units::count;
use engine_task::{Score, Task, UNCERTAINTY};
use serde::{Deserialize, Serialize};

use super::context::{Context, Scope, facts};
use super::labels::LabelledSet;
use super::model::TrainedHead;
use super::train::{Curve, TrainingJob};
use crate::fitness::Training;
use crate::results::{Tables, TimingRow};

/// Longer training lowers the error on new images by at least about this power of the factor by which it lowers the
/// loss. Cached views repeat, so more of the gain on them is only memory.
const CARRY_OVER_FROM_CACHED_VIEWS: f64 = 0.3;
const CARRY_OVER_FROM_FRESH_VIEWS: f64 = 0.6;
const FEWEST_LABELLED: usize = 16;
const ONE_BRANCH: Units = Units { title: "uncertainties", count: 1 };
const GUESSED_SECONDS_PER_VIEW: f64 = 2e-4;

/// What a final training would score on the validation images, had it not trained on them. That is the score of its
/// trial, which has not, less a part of what it has gained since. Losses of different kinds tell nothing of that gain.
pub(super) fn held_out_score((trial, before): (&Training, &Settings), (last, job): (&Curve, &TrainingJob)) -> Score {
    let after = &job.settings;
    let kind = |settings: &Settings| (settings.loss, settings.huber_delta, settings.geodesic);
    let power = if job.sets.fresh_views.is_some() { CARRY_OVER_FROM_FRESH_VIEWS } else { CARRY_OVER_FROM_CACHED_VIEWS };
    let power = if after.loss == Loss::Mse { power / 2.0 } else { power };
    let losses = trial.train_loss.last().zip(last.epochs.last()).filter(|_| kind(before) == kind(after));
    let factor = losses.map(|(before, after)| (after.train_loss / before).powf(power));
    let factor = factor.filter(|factor| factor.is_finite()).unwrap_or(1.0);
    let parts = trial.score.parts.iter().map(|part| part.map(|error| factor * error)).collect();
    Score { error: factor * trial.score.error, parts }
}

/// The views that a branch is made from, at one layer and size. Each image has one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UncertaintySets {
    /// New views of some training images. Where hardly any has a label, the branch learns from the validation images.
    pub varied: Vec<LabelledSet>,
    pub unusable: Vec<LabelledSet>,
    /// The plain crops.
    pub validation: Vec<LabelledSet>,
}

impl UncertaintySets {
    fn all(&self) -> impl Iterator<Item = &LabelledSet> {
        self.varied.iter().chain(&self.unusable).chain(&self.validation)
    }

    fn key(&self) -> Key {
        Key::of(&Vec::from_iter(self.all().map(|set| (set.features.key, set.labels))))
    }

    fn views(&self) -> usize {
        self.all().map(|set| set.images).sum()
    }
}

pub struct Uncertainty {
    pub head: Handle<Option<TrainedHead>>,
    pub task: Task,
    pub seed: u64,
    /// For each layer and size that the head may take its features from.
    pub layers: Vec<UncertaintySets>,
}

impl Step<Context> for Uncertainty {
    const KIND: &'static str = UNCERTAINTY;
    /// With one member, which is the whole head and its branch.
    type Output = Option<TrainedHead>;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.layers.iter().flat_map(UncertaintySets::all).flat_map(LabelledSet::nodes).chain([self.head.node]).collect()
    }

    fn facts(&self) -> Facts {
        Facts::default().with("features", Key::of(&Vec::from_iter(self.layers.iter().map(UncertaintySets::key))))
    }

    fn estimate(&self, _: &Context) -> Workload {
        let views = self.layers[0].views();
        let seconds = views as f64 * GUESSED_SECONDS_PER_VIEW;
        Workload { units: ONE_BRANCH, jobs: 1, seconds, ..count(views, "view").into() }
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Option<TrainedHead>> {
        let Some(head @ TrainedHead { held_out: Some(held_out), .. }) = scope.input(self.head) else {
            scope.skip(ONE_BRANCH);
            return Ok(scope.input(self.head).clone());
        };
        let fits = |sets: &&UncertaintySets| sets.all().all(|set| set.features.is_at(&head.layer, head.size));
        let job = UncertaintyJob {
            members: head.members.clone(),
            held_out: held_out.clone(),
            task: self.task.clone(),
            seed: self.seed,
            sets: self.layers.iter().find(fits).context("a layer has no features for the uncertainty")?.clone(),
        };
        let done = scope.run_one(&job)?;
        tables.timings.push(TimingRow::new(Self::KIND, &head.design, done.computed, job.sets.views() as u64));
        Ok(Some(TrainedHead { members: vec![job.key()], ..head.clone() }))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct UncertaintyJob {
    members: Vec<Key>,
    held_out: Score,
    task: Task,
    seed: u64,
    sets: UncertaintySets,
}

impl Job for UncertaintyJob {
    const KIND: &'static str = UNCERTAINTY;
    type Context = Context;
    type Output = ();

    /// Also the key of the head with its branch.
    fn key(&self) -> Key {
        facts().with(Self::KIND, Key::of(&(&self.members, &self.held_out, self.seed, self.sets.key()))).key()
    }

    fn units(&self) -> Units {
        ONE_BRANCH
    }

    fn seconds(&self) -> f64 {
        self.sets.views() as f64 * GUESSED_SECONDS_PER_VIEW
    }

    fn cached(&self, context: &Context) -> Result<Option<()>> {
        Ok(context.store.read(EntryKind::Models, self.key()).map(drop))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let (Self { task, sets, .. }, device) = (self, context.device(worker));
        let members = self.members.iter().map(|&key| context.head(key)).collect::<Result<Vec<_>>>()?;
        let first = members[0].network.clone();
        let head = uncertainty::summarised(train::ensemble(members)?, &first);
        let runner = Runner::new(&head, device, Precision::F32)?;
        let observe = |sets: &[LabelledSet]| {
            let summaries = sets.iter().map(|set| Ok(context.run_head(&runner, &set.features)?.answers));
            let summaries = summaries.collect::<Result<Vec<_>>>()?.concat();
            anyhow::Ok(Observed { summaries, labels: context.examples(sets, task)?.labels })
        };
        let head = context.compute(|| {
            let (validation, unusable) = (observe(&sets.validation)?, observe(&sets.unusable)?.summaries);
            let labelled: usize = sets.varied.iter().map(|set| set.images).sum();
            let varied = if labelled < FEWEST_LABELLED { validation.clone() } else { observe(&sets.varied)? };
            let evidence = Evidence { varied, unusable, validation, held_out: self.held_out.clone() };
            uncertainty::learn(head, task, &evidence, self.seed, device)
        })?;
        context.store.write(EntryKind::Models, self.key(), &encode_head(&head)?)
    }
}
