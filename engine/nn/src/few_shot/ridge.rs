//! The ridge adapter: kernel ridge regression of a head's errors on the pose that it gives.
//!
//! What sets a person apart is mostly an offset and a stretch of each angle. So the kernel is a constant plus a
//! Gaussian bell around each support image's pose, and far from all of them only the offset remains.

use anyhow::Result;
use nalgebra::{DMatrix, DVector};

use crate::network::{Activation, Builder, Op, Shape, Value};
use crate::weights::{Model, Tensor};

/// The constant's part of the kernel, beside a bell of height 1.
const OFFSET: f64 = 0.5;
/// For the error of each angle, the bell's deviation along yaw, pitch and roll, in degrees. The errors of yaw and
/// pitch ignore roll, which is arbitrary in a head that was trained without roll labels.
const LENGTH_SCALES: [[f64; 3]; 3] = [[25.0, 80.0, f64::INFINITY], [80.0, 25.0, f64::INFINITY], [80.0, 80.0, 25.0]];
/// Networks have no exponential, but `exp(TAIL) sigmoid(x - TAIL)` is within 0.1% of `exp(x)` for `x` up to zero.
const TAIL: f64 = 7.0;

/// What is added to a head's angles for one person.
pub struct Correction {
    offsets: [f64; 3],
    bells: Vec<Bell>,
}

struct Bell {
    angle: usize,
    centre: [f64; 3],
    height: f64,
}

impl Bell {
    fn at(&self, pose: [f64; 3]) -> f64 {
        let squares = (0..3).map(|axis| ((pose[axis] - self.centre[axis]) / LENGTH_SCALES[self.angle][axis]).powi(2));
        1.0 / ((squares.sum::<f64>() / 2.0).exp() + (-TAIL).exp())
    }
}

impl Correction {
    /// From what the head `answered` for the support images. A true angle that is NaN has no label. `penalty` is the
    /// variance of the errors that no correction explains, over that of the bells.
    pub fn fit(answered: &[[f32; 3]], truths: &[[f32; 3]], penalty: f64) -> Self {
        let mut correction = Self { offsets: [0.0; 3], bells: Vec::new() };
        for angle in 0..3 {
            let labelled = answered.iter().zip(truths).filter(|(_, truth)| !truth[angle].is_nan());
            let bell = |(answer, truth): (&[f32; 3], &[f32; 3])| {
                (Bell { angle, centre: answer.map(f64::from), height: 0.0 }, f64::from(truth[angle] - answer[angle]))
            };
            let (bells, errors): (Vec<_>, Vec<_>) = labelled.map(bell).unzip();
            if bells.is_empty() {
                continue;
            }
            let entry = |i: usize, j: usize| OFFSET + bells[i].at(bells[j].centre) + if i == j { penalty } else { 0.0 };
            let heights = DMatrix::from_fn(bells.len(), bells.len(), entry).lu().solve(&DVector::from(errors));
            let heights = heights.unwrap_or_else(|| DVector::repeat(bells.len(), f64::NAN));
            correction.offsets[angle] = OFFSET * heights.sum();
            correction.bells.extend(bells.into_iter().zip(&heights).map(|(bell, &height)| Bell { height, ..bell }));
        }
        correction
    }

    pub fn apply(&self, answer: [f32; 3]) -> [f32; 3] {
        let (pose, mut shifts) = (answer.map(f64::from), self.offsets);
        self.bells.iter().for_each(|bell| shifts[bell.angle] += bell.height * bell.at(pose));
        std::array::from_fn(|angle| (pose[angle] + shifts[angle]) as f32)
    }

    /// `head` followed by this correction, as ordinary layers.
    pub fn appended_to(&self, head: &Model) -> Result<Model> {
        let mut builder = Builder::new(Shape::new(1, 1, 3));
        let squares = builder.node("squares", Op::Mul, &[Value::INPUT; 2], 0);
        let powers = builder.concat("powers", &[Value::INPUT, squares]);
        let exponents = builder.dense("exponents", powers, self.bells.len());
        let bells = builder.map("bells", exponents, Op::Activation(Activation::Sigmoid));
        let shifts = builder.dense("shifts", bells, 3);
        let angles = builder.add("angles", Value::INPUT, shifts);
        let network = builder.finish(&[angles]);

        // The count of layers tells this correction's names from those of any earlier one.
        let prefix = format!("correction{}.", head.network.nodes.len());
        let mut weights = head.weights.clone();
        for (parameter, values) in network.all_parameters().zip(self.tensors()) {
            let data = values.into_iter().map(|value| value as f32).collect();
            weights.insert(format!("{prefix}{}", parameter.name), Tensor { dims: parameter.dims, data });
        }
        Ok(Model { network: head.network.then(&network, &prefix)?, weights })
    }

    /// The weight and the bias of the two dense layers. An exponent is a sum of the angles and their squares.
    fn tensors(&self) -> [Vec<f64>; 4] {
        let sharpness = |bell: &Bell, axis: usize| LENGTH_SCALES[bell.angle][axis].powi(-2);
        let each = || (0..3).flat_map(|axis| self.bells.iter().map(move |bell| (bell, axis)));
        let linear = each().map(|(bell, axis)| bell.centre[axis] * sharpness(bell, axis));
        let quadratic = each().map(|(bell, axis)| -sharpness(bell, axis) / 2.0);
        let constant = |bell: &Bell| (0..3).map(|axis| bell.centre[axis].powi(2) * sharpness(bell, axis)).sum::<f64>();
        let heights =
            |bell: &Bell| [0, 1, 2].map(|angle| if angle == bell.angle { bell.height * TAIL.exp() } else { 0.0 });
        [
            linear.chain(quadratic).collect(),
            self.bells.iter().map(|bell| -constant(bell) / 2.0 - TAIL).collect(),
            self.bells.iter().flat_map(heights).collect(),
            self.offsets.to_vec(),
        ]
    }
}
