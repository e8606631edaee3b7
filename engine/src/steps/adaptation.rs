//! The job that tries the methods on one trained head. The device gives the latent features; the rest is CPU work.

use std::slice;

use anyhow::{Result, ensure};
use engine_model::file::encode_head;
use engine_nn::few_shot::{Cut, Method};
use engine_nn::infer::{Precision, Runner};
use engine_runtime::graph::NodeIndex;
use engine_runtime::job::{Job, Units, Worker};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_task::{Score, Task};
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::labels::LabelledSet;
use super::test::ONE_TEST;
use crate::few_shot::{EmbeddedPerson, Episode, Evaluation, MethodSetting, PersonDraw, Pools, Starts};
use crate::spec::few_shot::Settings;

/// A validation person is in this many times fewer tasks than a test person, as each setting is tried on them.
const VALIDATION_TASK_DIVISOR: usize = 3;
/// The query images of a task that the report shows.
const SHOWN_QUERIES: usize = 10;

/// A person's features. Only each image's first view is used, since mirroring reverses the person's errors.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PersonFeatures {
    pub pools: Pools,
    pub set: LabelledSet,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AdaptationJob {
    /// The key of the training that gave the head.
    pub head: Key,
    pub settings: Settings,
    pub task_seed: u64,
    pub train_seed: u64,
    /// The persons that the head was trained on.
    pub training: Vec<PersonFeatures>,
    pub judged: Vec<PersonFeatures>,
    /// In the order of their ways.
    pub candidates: Vec<MethodSetting>,
    /// Whether the judged persons are the test persons.
    pub is_test: bool,
    /// The step that trains the head.
    #[serde(skip)]
    pub latent: NodeIndex,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AdaptationResult {
    /// For each candidate, and each judged person.
    pub errors: Vec<Vec<Score>>,
    pub sensitivity: f32,
    /// By method and ways.
    pub curves: Vec<(Method, usize, Vec<Episode>)>,
    /// The first task of each number of ways.
    pub examples: Vec<ExampleTask>,
}

/// A task for the report. Images are numbered through all the judged persons.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExampleTask {
    pub candidate: MethodSetting,
    pub support: Vec<usize>,
    /// Each with the candidate's answer.
    pub query: Vec<(usize, [f32; 3])>,
}

impl ExampleTask {
    pub fn title(&self) -> String {
        let MethodSetting { method, ways, shots, .. } = self.candidate;
        format!("a {ways}-way {shots}-shot task ({method})")
    }
}

impl Job for AdaptationJob {
    const KIND: &'static str = "adaptation";
    type Context = Context;
    type Output = AdaptationResult;

    /// The hash of the engine's code is part of the head's key.
    fn key(&self) -> Key {
        Key::of(self)
    }

    fn units(&self) -> Units {
        ONE_TEST
    }

    fn cached(&self, context: &Context) -> Result<Option<AdaptationResult>> {
        let has_start = |method| context.store.read(EntryKind::Models, self.start(method)).is_some();
        let outcome = context.store.get(EntryKind::Results, self.key());
        Ok(outcome.filter(|_| !self.is_test || self.settings.methods().into_iter().all(has_start)))
    }

    fn run(&self, context: &Context, worker: &Worker) -> Result<()> {
        let cut = Cut::new(&context.head(self.head)?, self.settings.learner_layers())?;
        let encoder = Runner::new(&cut.encoder(), context.device(worker), Precision::F32)?;
        let outcome = context.compute(|| {
            let [training, judged] = [&self.training, &self.judged].map(|members| {
                members.iter().map(|member| embed(member, &encoder, context)).collect::<Result<Vec<_>>>()
            });
            let (training, judged) = (training?, judged?);
            let learner = cut.learner(context.device(worker).host_isa())?;
            let total: f32 = training.iter().map(|person| learner.sensitivity(&person.batch(&cut))).sum();
            let sensitivity = total / training.len() as f32;
            ensure!(sensitivity.is_normal(), "the latent features are not finite\nhint: lower `train.learning_rate`");
            let (settings, task_seed) = (&self.settings, self.task_seed);
            let evaluation = Evaluation { settings, cut: &cut, learner, sensitivity, judged: &judged, task_seed };
            self.measure(&evaluation, &training, context)
        })?;
        context.store.put(EntryKind::Results, self.key(), &outcome)
    }
}

impl AdaptationJob {
    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeIndex> {
        self.judged.iter().flat_map(|member| member.set.nodes()).chain([self.latent])
    }

    /// The key of the head that `method` adapts from, on tasks of the fewest ways. Only a test keeps these.
    pub fn start(&self, method: Method) -> Key {
        if method.order().is_some() { Key::of(&(self.key(), method)) } else { self.head }
    }

    /// The tasks that each judged person is in.
    pub fn rounds(&self) -> usize {
        if self.is_test { self.settings.tasks } else { self.settings.tasks.div_ceil(VALIDATION_TASK_DIVISOR) }
    }

    fn measure(
        &self,
        evaluation: &Evaluation,
        training: &[EmbeddedPerson],
        context: &Context,
    ) -> Result<AdaptationResult> {
        let mut outcome = AdaptationResult { sensitivity: evaluation.sensitivity, ..AdaptationResult::default() };
        for candidates in self.candidates.chunk_by(|a, b| a.ways == b.ways) {
            let (ways, mut starts) = (candidates[0].ways, Starts::new());
            for method in self.settings.methods() {
                let Some(order) = method.order() else { continue };
                let (learner, curve) = evaluation.meta_train(training, order, ways, self.train_seed, self.is_test)?;
                if self.is_test && ways == self.candidates[0].ways {
                    let head = encode_head(&evaluation.cut.joined(&learner))?;
                    context.store.write(EntryKind::Models, self.start(method), &head)?;
                }
                outcome.curves.push((method, ways, curve));
                starts.insert(method, learner);
            }
            outcome.errors.extend(evaluation.errors(candidates, &starts, ways, self.rounds()));
            if self.is_test {
                outcome.examples.extend(first_task(evaluation, candidates, &starts));
            }
        }
        Ok(outcome)
    }
}

fn embed<'a>(member: &'a PersonFeatures, encoder: &Runner, context: &Context) -> Result<EmbeddedPerson<'a>> {
    let examples = context.examples(slice::from_ref(&member.set), &Task::default())?;
    let angles = examples.rows.iter().step_by(examples.views).map(|row| examples.label(row).as_chunks().0[0]).collect();
    Ok(EmbeddedPerson {
        pools: &member.pools,
        latents: context.run_head(encoder, &member.set.features)?.answers,
        angles,
    })
}

fn first_task(evaluation: &Evaluation, candidates: &[MethodSetting], starts: &Starts) -> Vec<ExampleTask> {
    let mut draws = evaluation.round(candidates[0].ways, 0).swap_remove(0);
    let each = SHOWN_QUERIES.div_ceil(draws.len());
    draws.iter_mut().for_each(|draw| draw.query.truncate(each));
    let number = |draw: &PersonDraw, image: usize| {
        image + evaluation.judged[..draw.person].iter().map(|person| person.angles.len()).sum::<usize>()
    };
    let show = |(&candidate, answers): (&MethodSetting, Vec<[f32; 3]>)| {
        let support =
            draws.iter().flat_map(|draw| draw.support[..candidate.shots].iter().map(|&image| number(draw, image)));
        let query = draws.iter().flat_map(|draw| draw.query.iter().map(|&image| number(draw, image)));
        let query = query.zip(answers).filter(|(_, answer)| answer.iter().all(|angle| angle.is_finite()));
        ExampleTask { candidate, support: support.collect(), query: query.collect() }
    };
    candidates.iter().zip(evaluation.answers(candidates, starts, &draws)).map(show).collect()
}
