//! What happens to sums on their way out of the registers: the residual, the activation and the store.

use fearless_simd::prelude::*;

use super::memory::Map;
use crate::simd::lanes::{Lanes, Vector};

/// The activations that cost little enough to be fused.
pub enum Rectifier {
    None,
    Relu,
    Clip {
        min: f32,
        max: f32,
    },
    /// A slope for each channel, padded to whole vectors.
    Leaky(Vec<f32>),
}

#[derive(Clone, Copy)]
pub struct Epilogue<'a, L: Lanes> {
    /// What each channel's sum starts from, padded to whole vectors.
    pub bias: &'a [f32],
    /// Of the output's shape. It may share the output's memory.
    pub residual: Option<Map<L>>,
    pub rectifier: &'a Rectifier,
    pub output: Map<L>,
}

impl<L: Lanes> Epilogue<'_, L> {
    /// Finishes `V` vectors of each of `pixels`, from `channel` on.
    ///
    /// # Safety
    /// Those must all lie in the output, and no other thread may touch them.
    #[inline(always)]
    pub unsafe fn write<const R: usize, const V: usize>(
        &self,
        lanes: L,
        mut sums: [[Vector<L>; V]; R],
        pixels: [usize; R],
        channel: usize,
    ) {
        macro_rules! each {
            (|$row:pat_param, $at:pat_param, $sum:ident| $body:expr) => {
                for row in 0..R {
                    for vector in 0..V {
                        let ($row, $at, $sum) = (row, channel + vector * L::WIDTH, &mut sums[row][vector]);
                        $body;
                    }
                }
            };
        }
        if let Some(residual) = self.residual {
            // SAFETY: the residual has the shape of the output.
            each!(|row, at, sum| *sum += unsafe { lanes.load(residual.address(pixels[row], at)) });
        }
        let zero = lanes.splat(0.0);
        match self.rectifier {
            Rectifier::None => {}
            Rectifier::Relu => each!(|_, _, sum| *sum = sum.max(zero)),
            &Rectifier::Clip { min, max } => each!(|_, _, sum| *sum = sum.max(min).min(max)),
            Rectifier::Leaky(slopes) => {
                each!(|_, at, sum| *sum = sum.min(zero).mul_add(lanes.read(slopes, at), sum.max(zero)));
            }
        }
        let output = self.output;
        // SAFETY: the caller vouches for the pixels and channels.
        each!(|row, at, sum| unsafe { lanes.store(output.address(pixels[row], at), *sum) });
    }
}
