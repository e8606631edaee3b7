//! The loss that is trained on, and the error that is reported.

use super::{Loss, Settings};
use crate::features::Example;

/// The mean loss over a batch's labelled angles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Criterion {
    pub loss: Loss,
    pub delta: f32,
}

impl Criterion {
    pub fn new(settings: &Settings) -> Self {
        Self { loss: settings.loss, delta: settings.huber_delta as f32 }
    }

    /// The loss, and its gradient with respect to each prediction.
    pub fn evaluate(&self, predictions: &[[f32; 3]], batch: &[Example]) -> (f32, Vec<[f32; 3]>) {
        let labelled = batch.iter().flat_map(|example| example.angles).filter(|angle| !angle.is_nan()).count();
        let weight = 1.0 / labelled.max(1) as f32;
        let mut total = 0.0;
        let gradients = predictions.iter().zip(batch).map(|(predicted, example)| {
            std::array::from_fn(|angle| {
                if example.angles[angle].is_nan() {
                    return 0.0;
                }
                let (loss, slope) = self.of_error(predicted[angle] - example.angles[angle]);
                total += loss;
                weight * slope
            })
        });
        let gradients = gradients.collect();
        (weight * total, gradients)
    }

    fn of_error(&self, error: f32) -> (f32, f32) {
        match self.loss {
            Loss::Mae => (error.abs(), error.signum()),
            Loss::Mse => (error * error, 2.0 * error),
            Loss::Huber => {
                let slope = error.clamp(-self.delta, self.delta);
                (slope * (error - 0.5 * slope), slope)
            }
        }
    }
}

/// Mean absolute errors in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Errors {
    /// Of yaw, pitch and roll; `None` for an angle that no example has a label for.
    pub angles: [Option<f64>; 3],
    /// The mean of those.
    pub mae: f64,
}

impl Errors {
    pub(super) fn new(predictions: &[[f32; 3]], examples: &[Example]) -> Self {
        let angles = std::array::from_fn(|angle| {
            let labelled = predictions.iter().zip(examples).filter(|(_, example)| !example.angles[angle].is_nan());
            mean(labelled.map(|(predicted, example)| f64::from(predicted[angle] - example.angles[angle]).abs()))
        });
        Self { angles, mae: mean(angles.into_iter().flatten()).unwrap_or(f64::NAN) }
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}
