//! The loss that is trained on, and the error that is reported.

use super::{Loss, Settings};
use crate::features::Example;

/// The mean loss over a batch's labelled angles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Criterion {
    pub loss: Loss,
    pub delta: f32,
    pub geodesic: f32,
}

impl Criterion {
    pub fn new(settings: &Settings) -> Self {
        Self { loss: settings.loss, delta: settings.huber_delta as f32, geodesic: settings.geodesic as f32 }
    }

    /// The loss, and its gradient with respect to each prediction.
    pub fn evaluate(&self, predictions: &[[f32; 3]], batch: &[Example]) -> (f32, Vec<[f32; 3]>) {
        let labelled = batch.iter().flat_map(|example| example.angles).filter(|angle| !angle.is_nan()).count();
        let weight = 1.0 / labelled.max(1) as f32;
        let mut total = 0.0;
        let gradients = predictions.iter().zip(batch).map(|(predicted, example)| {
            let (distance, towards) = geodesic(*predicted, example.angles).unwrap_or_default();
            // A sample's three angles share its weight in the mean.
            total += 3.0 * self.geodesic * distance;
            std::array::from_fn(|angle| {
                if example.angles[angle].is_nan() {
                    return 0.0;
                }
                let (loss, slope) = self.of_error(predicted[angle] - example.angles[angle]);
                total += loss;
                weight * (slope + 3.0 * self.geodesic * towards[angle])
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

/// The angle between two rotations to first order, smoothed within a degree of zero, and its gradient. It knows that
/// errors in pitch and roll cancel in a profile. `None` if a label is missing.
fn geodesic(predicted: [f32; 3], label: [f32; 3]) -> Option<(f32, [f32; 3])> {
    let [yaw, pitch, roll] = std::array::from_fn(|angle| predicted[angle] - label[angle]);
    let coupling = label[0].to_radians().sin();
    let halves = [yaw, pitch - coupling * roll, roll - coupling * pitch];
    let distance = (1.0 + (yaw * halves[0] + pitch * halves[1] + roll * halves[2]).max(0.0)).sqrt();
    label.iter().all(|angle| !angle.is_nan()).then(|| (distance - 1.0, halves.map(|half| half / distance)))
}

/// Mean absolute errors in degrees.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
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

#[cfg(test)]
mod tests {
    use nalgebra::{Rotation3, Vector3};

    use super::*;

    #[test]
    fn the_geodesic_term_is_the_angle_between_the_rotations() {
        let rotation = |angles: [f32; 3]| {
            let [yaw, pitch, roll] = angles.map(|angle| f64::from(angle).to_radians());
            Rotation3::new(Vector3::x() * -pitch)
                * Rotation3::new(Vector3::y() * yaw)
                * Rotation3::new(Vector3::z() * roll)
        };
        for yaw in [-85.0, -40.0, 0.0, 70.0] {
            let (label, predicted) = ([yaw, 20.0, -10.0], [yaw + 1.0, 26.0, -5.0]);
            let exact = rotation(label).angle_to(&rotation(predicted)).to_degrees() as f32;
            let distance = geodesic(predicted, label).unwrap().0 + 1.0;
            assert!((distance / exact.hypot(1.0) - 1.0).abs() < 0.02, "at yaw {yaw}: {distance}, not {exact}");
        }
    }
}
