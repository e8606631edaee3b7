//! Projecting feature maps onto fewer channels, so that they take less space.
//!
//! A projection is a 1 x 1 convolution without a bias. So is a head's first layer, and the two multiply into one.

use anyhow::{Context, Result, ensure};
use engine_task::random;
use nalgebra::DMatrix;
use rand::RngExt;

use crate::Device;
use crate::infer::{Precision, Runner};
use crate::network::{Builder, Conv, Network, Op, Shape, Value, Window};
use crate::weights::{Model, Tensor, Weights};

/// Rounds of subspace iteration. The directions that are still unsettled then are about equally strong.
const ITERATIONS: usize = 8;
/// The positions whose products are summed at once.
const POSITIONS_PER_PRODUCT: usize = 2048;
const NAME: &str = "projection";

/// The sums of the products of each two channels, over the maps seen so far.
///
/// The mean is left in, so that the projection needs no bias and a head keeps its number of weights.
pub struct Moments<'a> {
    shape: Shape,
    device: &'a Device,
    sums: DMatrix<f32>,
}

impl<'a> Moments<'a> {
    pub fn new(shape: Shape, device: &'a Device) -> Self {
        Self { shape, device, sums: DMatrix::zeros(shape.channels, shape.channels) }
    }

    pub fn add(&mut self, maps: &[f32]) -> Result<()> {
        let channels = self.shape.channels;
        for positions in maps.chunks(POSITIONS_PER_PRODUCT * channels) {
            let positions = DMatrix::from_column_slice(channels, positions.len() / channels, positions);
            self.sums += product(&positions, &positions.transpose(), self.device)?;
        }
        Ok(())
    }

    /// The projection onto the `width` directions that hold the most of the maps.
    ///
    /// Each of its channels is a random mixture of those directions. All are then about equally large, so they can share
    /// a scale when they are rounded, and dropping one does not drop a main direction.
    ///
    /// Adam moves each weight about as far in a step, so a head would learn more slowly from fewer channels. They are
    /// made larger by as much.
    pub fn projection(&self, width: usize) -> Result<Model> {
        let channels = self.shape.channels;
        ensure!((1..=channels).contains(&width), "{channels} channels cannot be projected onto {width}");
        let mut random = random::stream(0, NAME);
        let mut orthonormal = |rows| DMatrix::from_fn(rows, width, |_, _| random.random_range(-1.0..1.0_f32)).qr().q();
        let (mut basis, mixture) = (orthonormal(channels), orthonormal(width));
        let moments = &self.sums / self.sums.trace().max(f32::MIN_POSITIVE);
        for _ in 0..ITERATIONS {
            // A little of the old basis keeps the directions apart where the maps have fewer than `width`.
            basis = (product(&moments, &basis, self.device)? + &basis * f32::EPSILON).qr().q();
        }
        let gain = (channels as f32 / width as f32).sqrt();
        Ok(pointwise(self.shape, &(product(&basis, &mixture, self.device)?.transpose() * gain)))
    }
}

/// Whether a 1 x 1 convolution without a bias is the only layer of `head` that reads its input.
pub fn can_fold(head: &Network) -> bool {
    head.nodes.first().is_some_and(|first| first.op == pointwise_op()) && head.uses()[0] == 1
}

/// The head that answers as `head` does on what `projection` puts out. Its layers stay the same.
pub(crate) fn fold(projection: &Model, mut head: Model, device: &Device) -> Result<Model> {
    ensure!(can_fold(&head.network), "the head does not start with a 1 x 1 convolution");
    let name = head.network.parameters(&head.network.nodes[0]).remove(0).name;
    let folded = product(&first_kernel(&head)?, &first_kernel(projection)?, device)?;
    head.network.input = projection.network.input;
    head.weights.insert(name, kernel_tensor(&folded));
    Ok(head)
}

/// From projected maps to whole ones, which lack only what the projection has dropped. A folded head reads none of that.
pub fn inverse(projection: &Model) -> Result<Model> {
    let kernel = first_kernel(projection)?.transpose() * share_kept(projection) as f32;
    Ok(pointwise(projection.network.nodes[0].shape, &kernel))
}

/// The share of projected channels to drop, for the noise that dropping `share` of the whole maps' channels adds.
///
/// That noise spreads evenly over all directions, and only the part in the projection's would reach the head.
pub(crate) fn equivalent_dropout(share: f64, projection: &Model) -> f64 {
    let variance = share_kept(projection) * share / (1.0 - share);
    variance / (1.0 + variance)
}

/// Of the channels.
fn share_kept(projection: &Model) -> f64 {
    projection.network.nodes[0].shape.channels as f64 / projection.network.input.channels as f64
}

/// A row for each output channel of the model's first layer, and a column for each input channel.
fn first_kernel(model: &Model) -> Result<DMatrix<f32>> {
    let first = &model.network.nodes[0];
    let values = *model.node_values(first)?.first().context("the first layer has no weights")?;
    Ok(DMatrix::from_column_slice(first.shape.channels, model.network.input.channels, values))
}

fn kernel_tensor(kernel: &DMatrix<f32>) -> Tensor {
    Tensor { dims: vec![1, 1, kernel.ncols(), kernel.nrows()], data: kernel.as_slice().to_vec() }
}

fn pointwise_op() -> Op {
    Op::Conv(Conv { window: Window::covering(Shape::new(1, 1, 1)), groups: 1, bias: false })
}

/// The model that multiplies each position of a map by `kernel`.
fn pointwise(input: Shape, kernel: &DMatrix<f32>) -> Model {
    let mut builder = Builder::new(input);
    let output = builder.node(NAME, pointwise_op(), &[Value::INPUT], kernel.nrows());
    let weights = Weights::from([(builder.last_parameters().remove(0).name, kernel_tensor(kernel))]);
    Model { network: builder.finish(&[output]), weights }
}

/// By the device's own kernels, so that its numerics profile decides the rounding.
fn product(left: &DMatrix<f32>, right: &DMatrix<f32>, device: &Device) -> Result<DMatrix<f32>> {
    let runner = Runner::new(&pointwise(Shape::new(1, 1, left.ncols()), left), device, Precision::F32)?;
    Ok(DMatrix::from_vec(left.nrows(), right.ncols(), runner.run(right.as_slice())?.remove(0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::Genome;
    use crate::simd::Isa;
    use crate::train::initial_model;

    const SHAPE: Shape = Shape { height: 3, width: 3, channels: 40 };

    /// Fifty maps that lie in `rank` directions of falling strength.
    fn maps(rank: usize) -> Vec<f32> {
        let mut random = random::stream(1, "maps");
        let directions = DMatrix::from_fn(SHAPE.channels, rank, |_, _| random.random_range(0.0..1.0_f32));
        let amounts = DMatrix::from_fn(rank, 450, |row, _| random.random_range(0.0..1.0_f32) / (1 + row) as f32);
        (directions * amounts).data.into()
    }

    fn run(model: &Model, values: &[f32]) -> Vec<f32> {
        Runner::new(model, &Device::Candle, Precision::F32).unwrap().run(values).unwrap().remove(0)
    }

    fn fitted(maps: &[f32], width: usize) -> Model {
        let device = Device::Cpu(Isa::detect().unwrap());
        let mut moments = Moments::new(SHAPE, &device);
        maps.chunks(20 * SHAPE.elements()).for_each(|some| moments.add(some).unwrap());
        moments.projection(width).unwrap()
    }

    fn assert_close(first: &[f32], second: &[f32]) {
        assert_eq!(first.len(), second.len());
        assert!(first.iter().zip(second).all(|(first, second)| (first - second).abs() < 2e-3));
    }

    #[test]
    fn maps_in_few_directions_are_restored() {
        for rank in [0, 3, 8] {
            let maps = maps(rank);
            let projection = fitted(&maps, 8);
            assert_close(&run(&inverse(&projection).unwrap(), &run(&projection, &maps)), &maps);
        }
    }

    #[test]
    fn a_folded_head_answers_alike_and_is_the_head_of_its_genome() {
        let (maps, device) = (maps(30), Device::Candle);
        let (projection, narrow) = (fitted(&maps, 8), Shape { channels: 8, ..SHAPE });
        let head = initial_model(&Genome::BASELINE.network(narrow, 3), 0);
        let folded = fold(&projection, head.clone(), &device).unwrap();
        assert_eq!(folded.network, Genome::BASELINE.network(SHAPE, 3).without_dead_taps());
        assert_close(&run(&folded, &maps), &run(&head, &run(&projection, &maps)));

        let bent = Genome { input_prelu: true, ..Genome::BASELINE }.network(narrow, 3);
        assert!(fold(&projection, initial_model(&bent, 0), &device).is_err());
    }
}
