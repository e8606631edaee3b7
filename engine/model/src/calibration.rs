//! Turning a model and one person's labelled images into a model of that person.

use anyhow::{Context, Result};
use engine_nn::few_shot::{Correction, Cut, Descent, MAX_SUPPORT, Method};
use engine_nn::infer::{Precision, Runner};
use engine_nn::{Device, weights};
use engine_task::Task;
use serde::{Deserialize, Serialize};

/// For models that bring no setting of their own. Validation persons of Pointing'04 chose it.
const DEFAULT_PENALTY: f64 = 1.0;

/// How the model of a few-shot run adapts, as its validation persons chose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub method: Method,
    pub by_shots: Vec<(usize, Adapter)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adapter {
    Ridge {
        penalty: f64,
    },
    /// Gradient steps on the head's last dense layers.
    Descent {
        layers: usize,
        descent: Descent,
    },
}

impl Calibration {
    pub fn ridge(penalty: Option<f64>) -> Self {
        Self {
            method: Method::Ridge,
            by_shots: vec![(1, Adapter::Ridge { penalty: penalty.unwrap_or(DEFAULT_PENALTY) })],
        }
    }

    /// The adapter for the most shots that `shots` reach, or else for the fewest.
    fn adapter(&self, shots: usize) -> Result<Adapter> {
        let reached = self.by_shots.iter().rfind(|(own, _)| *own <= shots).or(self.by_shots.first());
        let is_sound = |adapter: &Adapter| match *adapter {
            Adapter::Ridge { penalty } => penalty > 0.0,
            Adapter::Descent { descent, .. } => descent.steps <= MAX_SUPPORT,
        };
        reached.map(|(_, adapter)| *adapter).filter(is_sound).context("the model's settings of adaptation are damaged")
    }
}

pub struct Calibrated {
    pub head: weights::Model,
    /// The mean absolute error on the given images, before.
    pub mae_before: f64,
    /// The same with each image judged by a calibration that has not seen it. `None` without folds.
    pub mae_held_out: Option<f64>,
}

/// Adapts `head` to the images that have these backbone `features` and true angles. Each of the `folds` has the
/// images to adapt to, and those that this adaptation is then judged on.
pub fn calibrate(
    head: &weights::Model,
    calibration: &Calibration,
    features: &[f32],
    truths: &[[f32; 3]],
    folds: &[[Vec<usize>; 2]],
    device: &Device,
) -> Result<Calibrated> {
    let run = |model: &weights::Model| anyhow::Ok(Runner::new(model, device, Precision::F32)?.run(features)?.remove(0));
    let before = run(head)?.as_chunks::<3>().0.to_vec();
    let all: Vec<usize> = (0..truths.len()).collect();
    let (head, held_out) = match calibration.adapter(truths.len())? {
        Adapter::Ridge { penalty } => {
            let fit = |known: &[usize]| Correction::fit(&pick(&before, known), &pick(truths, known), penalty);
            let answer = |known: &[usize], asked: &[usize]| {
                let correction = fit(known);
                asked.iter().map(|&image| correction.apply(before[image])).collect()
            };
            (fit(&all).appended_to(head)?, held_out(truths, folds, answer))
        }
        Adapter::Descent { layers, descent } => {
            let cut = Cut::new(head, layers)?;
            let (learner, latents) = (cut.learner(device.host_isa())?, run(&cut.encoder())?);
            let rows: Vec<_> = latents.chunks(latents.len() / truths.len()).zip(truths.iter().copied()).collect();
            let batch = |images: &[usize]| cut.batch(pick(&rows, images).into_iter());
            let fit = |known: &[usize]| learner.adapt(&batch(known), descent).merged();
            let answer = |known: &[usize], asked: &[usize]| cut.angles(&fit(known).predict(&batch(asked).inputs));
            (cut.joined(&fit(&all)), held_out(truths, folds, answer))
        }
    };
    head.validate().context("the adaptation diverged\nhint: check the labels, or pass --penalty to use ridge")?;
    Ok(Calibrated { head, mae_before: mae(&before, truths), mae_held_out: held_out })
}

/// The error of `answer`, which adapts to some images and gives the angles of others.
fn held_out(
    truths: &[[f32; 3]],
    folds: &[[Vec<usize>; 2]],
    answer: impl Fn(&[usize], &[usize]) -> Vec<[f32; 3]>,
) -> Option<f64> {
    let (mut answers, mut expected) = (Vec::new(), Vec::new());
    for [known, asked] in folds {
        answers.extend(answer(known, asked));
        expected.extend(pick(truths, asked));
    }
    (!folds.is_empty()).then(|| mae(&answers, &expected))
}

fn pick<T: Copy>(values: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| values[place]).collect()
}

fn mae(answers: &[[f32; 3]], truths: &[[f32; 3]]) -> f64 {
    Task::default().score(answers.as_flattened(), truths.as_flattened()).error
}
