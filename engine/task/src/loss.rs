//! The loss that is trained on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pose::angle_between;
use crate::task::{Task, log_softmax};

/// The share of a class label that is spread over all classes, which keeps a classifier from growing overconfident.
pub const SMOOTHING: f32 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    Mae,
    Mse,
    Huber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    /// Their differences wrap.
    Angles,
    Numbers,
    /// Their loss is the cross-entropy.
    Classes,
}

/// The mean loss over a batch's labels. Gaps stay out of it.
#[derive(Clone, Copy, Debug)]
pub struct Criterion {
    pub targets: Targets,
    pub outputs: usize,
    pub label_width: usize,
    pub loss: Loss,
    pub huber_delta: f32,
    pub geodesic: f32,
}

impl Task {
    pub fn criterion(&self, loss: Loss, huber_delta: f32, geodesic: f32) -> Criterion {
        let targets = match self {
            Self::Pose { .. } => Targets::Angles,
            Self::Regression { .. } => Targets::Numbers,
            Self::Classification { .. } => Targets::Classes,
        };
        Criterion { targets, outputs: self.outputs(), label_width: self.label_width(), loss, huber_delta, geodesic }
    }
}

impl Criterion {
    /// The loss, and its gradient with respect to each output. Outputs and encoded labels lie back to back.
    pub fn evaluate(&self, outputs: &[f32], labels: &[f32]) -> (f32, Vec<f32>) {
        let weight = 1.0 / labels.iter().filter(|label| !label.is_nan()).count().max(1) as f32;
        let (mut total, mut slopes) = (0.0, vec![0.0; outputs.len()]);
        let images = outputs.chunks(self.outputs).zip(labels.chunks(self.label_width));
        for ((outputs, label), slopes) in images.zip(slopes.chunks_mut(self.outputs)) {
            total += match self.targets {
                Targets::Angles => self.of_angles(outputs, label, slopes),
                Targets::Numbers => {
                    self.of_errors(outputs.iter().zip(label).map(|(output, label)| output - label), label, slopes)
                }
                Targets::Classes => cross_entropy(outputs, label[0], slopes),
            };
        }
        slopes.iter_mut().for_each(|slope| *slope *= weight);
        (weight * total, slopes)
    }

    fn of_angles(&self, outputs: &[f32], label: &[f32], slopes: &mut [f32]) -> f32 {
        let errors = [0, 1, 2].map(|angle| angle_between(outputs[angle], label[angle]));
        let own = self.of_errors(errors.into_iter(), label, slopes);
        if label.iter().any(|angle| angle.is_nan()) {
            return own;
        }
        // A sample's three angles share its weight in the mean.
        let (share, (distance, towards)) = (3.0 * self.geodesic, geodesic(errors, label[0]));
        slopes.iter_mut().zip(towards).for_each(|(slope, towards)| *slope += share * towards);
        own + share * distance
    }

    fn of_errors(&self, errors: impl Iterator<Item = f32>, label: &[f32], slopes: &mut [f32]) -> f32 {
        let mut total = 0.0;
        for ((error, slope), _) in errors.zip(slopes).zip(label).filter(|(_, label)| !label.is_nan()) {
            let clamped = error.clamp(-self.huber_delta, self.huber_delta);
            let loss;
            (loss, *slope) = match self.loss {
                Loss::Mae => (error.abs(), error.signum()),
                Loss::Mse => (error * error, 2.0 * error),
                Loss::Huber => (clamped * (error - 0.5 * clamped), clamped),
            };
            total += loss;
        }
        total
    }
}

fn cross_entropy(logits: &[f32], class: f32, slopes: &mut [f32]) -> f32 {
    if class.is_nan() {
        return 0.0;
    }
    let mut total = 0.0;
    for (place, (logarithm, slope)) in log_softmax(logits).zip(slopes).enumerate() {
        let wanted = SMOOTHING / logits.len() as f32 + if place == class as usize { 1.0 - SMOOTHING } else { 0.0 };
        *slope = logarithm.exp() - wanted;
        total -= wanted * logarithm;
    }
    total
}

/// The angle between two rotations to first order, smoothed within a degree of zero, and its gradient. It knows that
/// errors in pitch and roll cancel in a profile.
fn geodesic([yaw, pitch, roll]: [f32; 3], true_yaw: f32) -> (f32, [f32; 3]) {
    let coupling = true_yaw.to_radians().sin();
    let halves = [yaw, pitch - coupling * roll, roll - coupling * pitch];
    let distance = (1.0 + (yaw * halves[0] + pitch * halves[1] + roll * halves[2]).max(0.0)).sqrt();
    (distance - 1.0, halves.map(|half| half / distance))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pose;

    #[test]
    fn the_geodesic_term_is_the_angle_between_the_rotations() {
        for yaw in [-85.0, -40.0, 0.0, 70.0] {
            let exact = Pose::new(yaw, 20.0, -10.0).geodesic(Pose::new(yaw + 1.0, 26.0, -5.0));
            let distance = geodesic([1.0, 6.0, 5.0], yaw).0 + 1.0;
            assert!((distance / exact.hypot(1.0) - 1.0).abs() < 0.02, "at yaw {yaw}: {distance}, not {exact}");
        }
    }

    #[test]
    fn angles_wrap_and_gaps_cost_nothing() {
        let criterion = Task::default().criterion(Loss::Mae, 1.0, 0.0);
        assert_eq!(criterion.evaluate(&[179.0, 4.0, 50.0], &[-179.0, 0.0, f32::NAN]), (3.0, vec![-0.5, 0.5, 0.0]));
    }

    #[test]
    fn the_cross_entropy_has_the_slopes_of_its_values() {
        let task = Task::Classification { column: String::new(), classes: vec![String::new(); 3] };
        let evaluate = |logits: &[f32]| task.criterion(Loss::Mae, 1.0, 0.0).evaluate(logits, &[2.0, f32::NAN]);
        let logits = [0.5, -1.0, 1.5, 3.0, 2.0, 1.0];
        for place in 0..logits.len() {
            let [below, above] = [-0.01, 0.01].map(|change| {
                let mut changed = logits;
                changed[place] += change;
                evaluate(&changed).0
            });
            assert!(((above - below) / 0.02 - evaluate(&logits).1[place]).abs() < 1e-3, "{place}");
        }
    }
}
