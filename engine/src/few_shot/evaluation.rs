//! Meta-training on some persons' latent features, and measuring methods on the tasks of others.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use engine_nn::few_shot::{Batch, Correction, Cut, Descent, Learner, Maml, MetaTask, Method, Order};
use engine_task::statistics::mean;
use engine_task::{Score, Tally, Task, random};
use rand::seq::IndexedRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::tasks::{self, PersonDraw, Pools, TaskSize};
use crate::spec::few_shot::Settings;

const PENALTIES: [f64; 6] = [32.0, 8.0, 4.0, 2.0, 1.0, 0.25];
/// On `inner_rate`.
const RATE_FACTORS: [f64; 6] = [0.0625, 0.25, 0.5, 1.0, 2.0, 4.0];
/// The most query images of a person in the tasks that meta-training learns from and is watched on.
const META_QUERIES: usize = 10;
const WATCHED_TASKS: usize = 32;
const MAX_TEST_LOSSES: usize = 50;
/// Rounds are dealt into this many shares, which are summed in order, whatever the number of threads.
const SHARES: usize = 16;

/// A person's images after the latent layers.
pub struct EmbeddedPerson<'a> {
    pub pools: &'a Pools,
    pub latents: Vec<f32>,
    pub angles: Vec<[f32; 3]>,
}

/// A method with one setting, on tasks of one size.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct MethodSetting {
    pub method: Method,
    pub ways: usize,
    pub shots: usize,
    /// The inner rate or the ridge penalty; without meaning for no adaptation.
    pub setting: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Episode {
    pub train_loss: f64,
    pub test_loss: Option<f64>,
}

pub struct Evaluation<'a> {
    pub settings: &'a Settings,
    pub cut: &'a Cut,
    /// As ordinary training left it.
    pub learner: Learner,
    /// Turns an inner rate into a learning rate.
    pub sensitivity: f32,
    pub judged: &'a [EmbeddedPerson<'a>],
    /// Decides the tasks of the judged persons.
    pub task_seed: u64,
}

/// The learners that meta-training gave, by their method.
pub type Starts = BTreeMap<Method, Learner>;

impl EmbeddedPerson<'_> {
    pub fn batch(&self, cut: &Cut) -> Batch {
        cut.batch((0..self.angles.len()).map(|image| self.row(image)))
    }

    fn row(&self, image: usize) -> (&[f32], [f32; 3]) {
        let width = self.latents.len() / self.angles.len();
        (&self.latents[image * width..][..width], self.angles[image])
    }
}

impl Evaluation<'_> {
    /// Each task has one of the shot counts. If `watched`, the episodes also have the judged persons' loss.
    pub fn meta_train(
        &self,
        training: &[EmbeddedPerson],
        order: Order,
        ways: usize,
        seed: u64,
        watched: bool,
    ) -> Result<(Learner, Vec<Episode>)> {
        let Settings { episodes, batch_size, inner_rate, learning_rate, queries, .. } = *self.settings;
        let shots = self.settings.shots();
        let draw_tasks = |persons: &[EmbeddedPerson], count: usize, seed: u64, name: &str| -> Vec<MetaTask> {
            let pools = pools_of(persons);
            let task = |number: usize| {
                let mut rng = random::stream(seed, &format!("task {number} of {name}"));
                let shots = *shots.choose(&mut rng).expect("there is a shot count");
                let draws = tasks::any(&pools, TaskSize { ways, shots, queries: queries.min(META_QUERIES) }, &mut rng);
                MetaTask { support: self.support(persons, &draws, shots), query: self.query(persons, &draws) }
            };
            (0..count).into_par_iter().map(task).collect()
        };
        let watched = watched.then(|| draw_tasks(self.judged, WATCHED_TASKS, self.task_seed, "the watched tasks"));

        let (descent, degrees_squared) = (self.descent(inner_rate), f64::from(self.cut.scale).powi(2));
        let mut maml = Maml::new(self.learner.clone(), descent, order, learning_rate as f32);
        let mut curve = Vec::new();
        for episode in 0..episodes {
            let is_due = episode % episodes.div_ceil(MAX_TEST_LOSSES) == 0 || episode + 1 == episodes;
            let test_loss = watched.as_ref().filter(|_| is_due).map(|tasks| {
                let loss = |task: &MetaTask| f64::from(maml.learner().adapt(&task.support, descent).loss(&task.query));
                degrees_squared * mean(tasks.par_iter().map(loss).collect::<Vec<_>>()).unwrap_or(f64::NAN)
            });
            let loss = maml.step(&draw_tasks(training, batch_size, seed, &format!("episode {episode}")));
            ensure!(
                loss.is_finite(),
                "meta-training diverged\nhint: lower `few_shot.inner_rate` or its `learning_rate`"
            );
            let test_loss = test_loss.filter(|loss| loss.is_finite());
            curve.push(Episode { train_loss: degrees_squared * f64::from(loss), test_loss });
        }
        Ok((maml.learner().clone(), curve))
    }

    /// Each candidate's errors on each judged person, all on the same tasks of `ways`.
    pub fn errors(&self, candidates: &[MethodSetting], starts: &Starts, ways: usize, rounds: usize) -> Vec<Vec<Score>> {
        let task = Task::default();
        let blank = || vec![vec![Tally::default(); self.judged.len()]; candidates.len()];
        let of_share = |share: usize| {
            let mut tallies = blank();
            for draws in (share..rounds).step_by(SHARES).flat_map(|round| self.round(ways, round)) {
                for (answers, tallies) in self.answers(candidates, starts, &draws).into_iter().zip(&mut tallies) {
                    let asked = draws.iter().flat_map(|draw| draw.query.iter().map(|&image| (draw.person, image)));
                    for ((person, image), answer) in asked.zip(answers) {
                        let truth = self.judged[person].angles[image];
                        task.count(&at_most_half_a_turn_off(answer, truth), &truth, &mut tallies[person]);
                    }
                }
            }
            tallies
        };
        let mut totals = blank();
        for share in (0..SHARES).into_par_iter().map(of_share).collect::<Vec<_>>() {
            totals.iter_mut().flatten().zip(share.iter().flatten()).for_each(|(total, part)| total.merge(part));
        }
        totals.iter().map(|persons| persons.iter().map(|tally| task.score_of(tally)).collect()).collect()
    }

    pub fn round(&self, ways: usize, round: usize) -> Vec<Vec<PersonDraw>> {
        let size = TaskSize { ways, shots: self.settings.most_shots(), queries: self.settings.queries };
        tasks::round(&pools_of(self.judged), size, self.task_seed, round)
    }

    /// Each candidate's angles for the query images of a task.
    pub fn answers(&self, candidates: &[MethodSetting], starts: &Starts, draws: &[PersonDraw]) -> Vec<Vec<[f32; 3]>> {
        let query = self.query(self.judged, draws);
        let unadapted = |batch: &Batch| self.cut.angles(&self.learner.predict(&batch.inputs));
        let plain = unadapted(&query);
        let answer = |candidate: &MethodSetting| {
            let support = self.support(self.judged, draws, candidate.shots);
            match candidate.method {
                Method::None => plain.clone(),
                Method::Ridge => {
                    let truths = self.cut.angles(&support.targets);
                    let correction = Correction::fit(&unadapted(&support), &truths, candidate.setting);
                    plain.iter().map(|&angles| correction.apply(angles)).collect()
                }
                Method::FineTune | Method::FirstOrderMaml | Method::Maml => {
                    let start = starts.get(&candidate.method).unwrap_or(&self.learner);
                    let adapted = start.adapt(&support, self.descent(candidate.setting)).merged();
                    self.cut.angles(&adapted.predict(&query.inputs))
                }
            }
        };
        candidates.iter().map(answer).collect()
    }

    fn descent(&self, inner_rate: f64) -> Descent {
        descent(self.settings, inner_rate, self.sensitivity)
    }

    fn support(&self, persons: &[EmbeddedPerson], draws: &[PersonDraw], shots: usize) -> Batch {
        self.batch(persons, draws, |draw| &draw.support[..shots])
    }

    fn query(&self, persons: &[EmbeddedPerson], draws: &[PersonDraw]) -> Batch {
        self.batch(persons, draws, |draw| &draw.query)
    }

    fn batch(
        &self,
        persons: &[EmbeddedPerson],
        draws: &[PersonDraw],
        images: impl Fn(&PersonDraw) -> &[usize],
    ) -> Batch {
        let rows = draws.iter().flat_map(|draw| images(draw).iter().map(|&image| persons[draw.person].row(image)));
        self.cut.batch(rows.collect::<Vec<_>>().into_iter())
    }
}

/// Every method with each setting that validation tries, on tasks of each size.
pub fn candidates(settings: &Settings, ways: &[usize]) -> Vec<MethodSetting> {
    let tried = |method| match method {
        Method::None => vec![0.0],
        Method::Ridge => PENALTIES.to_vec(),
        Method::FineTune | Method::FirstOrderMaml | Method::Maml => {
            RATE_FACTORS.iter().map(|factor| factor * settings.inner_rate).collect()
        }
    };
    let mut candidates = Vec::new();
    for (ways, shots) in ways.iter().flat_map(|&ways| settings.shots().into_iter().map(move |shots| (ways, shots))) {
        for method in settings.methods() {
            candidates.extend(tried(method).into_iter().map(|setting| MethodSetting { method, ways, shots, setting }));
        }
    }
    candidates
}

/// The gradient steps that an inner rate stands for.
pub fn descent(settings: &Settings, inner_rate: f64, sensitivity: f32) -> Descent {
    Descent { steps: settings.steps, rate: inner_rate as f32 / sensitivity }
}

/// An adaptation that diverges counts as wrong by half a turn.
fn at_most_half_a_turn_off(answer: [f32; 3], truth: [f32; 3]) -> [f32; 3] {
    std::array::from_fn(|angle| if answer[angle].abs() <= 360.0 { answer[angle] } else { truth[angle] + 180.0 })
}

fn pools_of<'a>(persons: &[EmbeddedPerson<'a>]) -> Vec<&'a Pools> {
    persons.iter().map(|person| person.pools).collect()
}
