//! Chooses each step's kernel, prepares its weights and calls it.

use anyhow::Result;

use super::direct::{Direct, Operand};
use super::fuse::{Fused, is_weighted_sum};
use super::int8::{self, Quantized};
use super::lanes::{Lanes, WORD, without_dust};
use super::memory::Map;
use super::sink::{Rectifier, Sink};
use super::team::Team;
use super::winograd::Winograd;
use super::{attention, pixels, windows};
use crate::network::{Activation, Affine, Network, Op, Shape, Value, Window};
use crate::weights::Model;

enum Kernel {
    Direct(Direct),
    Winograd(Winograd),
    /// With a row of weights for each tap. Norms, scales, sums and rectifiers that stand alone are its 1 x 1 case.
    Depthwise(Window, Vec<f32>),
    /// No weighted sum: the node's operation decides, and these are its weights.
    Other(Vec<Vec<f32>>),
}

pub struct Step {
    fused: Fused,
    kernel: Kernel,
    bias: Vec<f32>,
    rectifier: Rectifier,
}

impl Step {
    pub fn new<L: Lanes>(model: &Model, fused: Fused, may_quantize: bool) -> Result<Self> {
        let (network, node) = (&model.network, &model.network.nodes[fused.node]);
        let (input, channels, own) = (network.input_shape(node), node.shape.channels, model.node_values(node)?);
        let padded = |rows: &[f32]| -> Vec<f32> {
            let padding = std::iter::repeat_n(0.0, L::padded(channels) - channels);
            rows.chunks(channels).flat_map(|row| row.iter().copied().map(without_dust).chain(padding.clone())).collect()
        };
        let mut bias = vec![0.0; channels];
        let kernel = if let Some(conv) = network.as_conv(node) {
            if conv.bias {
                bias.copy_from_slice(own[1]);
            }
            if conv.groups == input.channels && conv.groups == channels {
                Kernel::Depthwise(conv.window, padded(own[0]))
            } else if let Some(winograd) =
                Winograd::if_faster::<L>(conv, input, node.shape, if may_quantize { WORD } else { L::PER_WORD })
            {
                Kernel::Winograd(winograd)
            } else {
                let scales = may_quantize.then(|| int8::weight_scales::<L>(own[0], channels));
                Kernel::Direct(Direct::new::<L>(conv, [input.channels, channels], scales))
            }
        } else if is_weighted_sum(node) {
            let affine = Affine::of(node, &own).unwrap_or(Affine { factors: vec![1.0; channels], offsets: bias });
            bias = affine.offsets;
            Kernel::Depthwise(Window::covering(Shape::new(1, 1, channels)), padded(&affine.factors))
        } else {
            Kernel::Other(own.into_iter().map(padded).collect())
        };
        let rectifier = match fused.rectifier.map(|index| &network.nodes[index]) {
            None => Rectifier::None,
            Some(node) => match node.op {
                Op::PRelu => Rectifier::Leaky(padded(model.node_values(node)?[0])),
                Op::Activation(Activation::Clip { min, max }) => Rectifier::Clip { min, max },
                _ => Rectifier::Relu,
            },
        };
        Ok(Self { fused, kernel, bias: padded(&bias), rectifier })
    }

    /// Whether the step reads `value` a vector at a time, and so needs its pixels padded.
    pub fn reads_vectors_of(&self, network: &Network, value: Value) -> bool {
        let reads_words = matches!(self.kernel, Kernel::Direct(_));
        self.fused.residual == Some(value) || !reads_words && self.fused.operands(network).contains(&value)
    }

    /// The size of one sample's quantised input, if the step needs that.
    pub fn quantized_bytes<L: Lanes>(&self, network: &Network) -> usize {
        let input = network.input_shape(&network.nodes[self.fused.node]);
        match &self.kernel {
            Kernel::Direct(direct) if direct.is_quantized() => input.positions() * L::padded(input.channels),
            _ => 0,
        }
    }

    pub fn packed_words<L: Lanes>(&self) -> usize {
        match &self.kernel {
            Kernel::Direct(direct) => direct.packed_words::<L>(),
            Kernel::Winograd(winograd) => winograd.packed_words::<L>(),
            Kernel::Depthwise(..) | Kernel::Other(_) => 0,
        }
    }

    pub fn pack<L: Lanes>(&self, model: &Model, packed: &mut [u32]) -> Result<()> {
        let own = model.node_values(&model.network.nodes[self.fused.node])?;
        match &self.kernel {
            Kernel::Direct(direct) => direct.pack::<L>(own[0], packed),
            Kernel::Winograd(winograd) => winograd.pack::<L>(own[0], packed),
            Kernel::Depthwise(..) | Kernel::Other(_) => {}
        }
        Ok(())
    }

    pub fn run<L: Lanes>(
        &self,
        lanes: L,
        network: &Network,
        packed: &[u32],
        quantized: &mut Quantized,
        map: impl Fn(Value) -> Map<L>,
        team: Team,
    ) {
        let node = &network.nodes[self.fused.node];
        let (input, output) = (map(node.inputs[0]), map(self.fused.output));
        let sink =
            Sink { bias: &self.bias, residual: self.fused.residual.map(&map), rectifier: &self.rectifier, output };
        match &self.kernel {
            Kernel::Direct(direct) if direct.is_quantized() => {
                direct.run(lanes, packed, &quantized.of(lanes, node.inputs[0], input, team), &sink, team)
            }
            Kernel::Direct(direct) => direct.run(lanes, packed, &Operand::map(&input), &sink, team),
            Kernel::Winograd(winograd) => winograd.run(lanes, packed, input, &sink, team),
            Kernel::Depthwise(window, weights) => windows::depthwise(lanes, *window, weights, input, &sink, team),
            Kernel::Other(own) => match node.op {
                Op::MaxPool(window) => windows::max_pool(lanes, window, input, output, team),
                Op::AveragePool { window, counts_padding } => {
                    windows::average_pool(lanes, window, counts_padding, input, output, team);
                }
                Op::GlobalAveragePool => {
                    windows::average_pool(lanes, Window::covering(input.shape), true, input, output, team);
                }
                Op::Concat => {
                    pixels::concatenate(lanes, &node.inputs.iter().copied().map(map).collect::<Vec<_>>(), output)
                }
                Op::Activation(activation) => pixels::activate(lanes, activation, input, output, team),
                Op::Mul => pixels::multiply(lanes, input, map(node.inputs[1]), output, team),
                Op::LayerNorm { epsilon } => pixels::layer_norm(lanes, epsilon, own, input, output, team),
                Op::Attention { heads } => attention::attend(lanes, heads, input, output, team),
                Op::Tokens => pixels::to_tokens(lanes, &own[0], input, output, team),
                Op::Patches { .. } => pixels::to_patches(lanes, input, output, team),
                Op::Conv(_) | Op::Dense | Op::BatchNorm { .. } | Op::Scale(_) | Op::Add | Op::Relu | Op::PRelu => {
                    unreachable!("weighted sums have kernels of their own")
                }
            },
        }
    }
}
