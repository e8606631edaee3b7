//! Chooses each step's kernel, prepares its weights and calls it.

use anyhow::Result;

use super::direct::{Direct, Operand};
use super::epilogue::{Epilogue, Rectifier};
use super::int8::{Quantization, Quantized};
use super::memory::Map;
use super::windows::{self, Reduction};
use super::winograd::Winograd;
use super::{attention, pixels};
use crate::fold::Affine;
use crate::infer::fuse::{Fused, is_weighted_sum};
use crate::network::{Activation, Network, Op, Shape, Value, Window};
use crate::simd::bytes::ByteDot;
use crate::simd::lanes::{Lanes, flush_to_zero};
use crate::weights::Model;
use crate::workers::Workers;

enum Kernel {
    Direct(Direct),
    Winograd(Winograd),
    /// Depthwise convolutions and pools. Norms, scales, sums and rectifiers that stand alone are its 1 x 1 case.
    Sliding(Window, Reduction),
    /// The node's operation decides, and these are its weights.
    Other(Vec<Vec<f32>>),
}

pub struct Step {
    fused: Fused,
    kernel: Kernel,
    bias: Vec<f32>,
    rectifier: Rectifier,
}

impl Step {
    pub fn new<L: Lanes>(model: &Model, fused: Fused, bytes: Option<ByteDot>) -> Result<Self> {
        let (network, node) = (&model.network, &model.network.nodes[fused.node]);
        let (input, channels, own) = (network.input_shape(node), node.shape.channels, model.node_values(node)?);
        let padded = |rows: &[f32]| -> Vec<f32> {
            let padding = std::iter::repeat_n(0.0, L::padded(channels) - channels);
            rows.chunks(channels)
                .flat_map(|row| row.iter().copied().map(flush_to_zero).chain(padding.clone()))
                .collect()
        };
        let mut bias = vec![0.0; channels];
        let kernel = if let Some(conv) = network.as_conv(node) {
            if conv.bias {
                bias.copy_from_slice(own[1]);
            }
            if conv.groups == input.channels && conv.groups == channels {
                Kernel::Sliding(conv.window, Reduction::WeightedSum(padded(own[0])))
            } else if let Some(winograd) = Winograd::if_faster::<L>(conv, input, node.shape, bytes) {
                Kernel::Winograd(winograd)
            } else {
                let quantization = bytes.map(|dot| Quantization::new::<L>(dot, own[0], [input.channels, channels]));
                Kernel::Direct(Direct::new::<L>(conv, [input.channels, channels], quantization))
            }
        } else if is_weighted_sum(node) {
            let affine = Affine::of(node, &own).unwrap_or(Affine { factors: vec![1.0; channels], offsets: bias });
            bias = affine.offsets;
            Kernel::Sliding(Window::covering(Shape::new(1, 1, 1)), Reduction::WeightedSum(padded(&affine.factors)))
        } else {
            match node.op {
                Op::MaxPool(window) => Kernel::Sliding(window, Reduction::Maximum),
                Op::AveragePool { window, counts_padding } => {
                    Kernel::Sliding(window, Reduction::Mean { counts_padding })
                }
                _ => Kernel::Other(own.into_iter().map(padded).collect()),
            }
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
            Kernel::Sliding(..) | Kernel::Other(_) => 0,
        }
    }

    pub fn pack<L: Lanes>(&self, model: &Model, packed: &mut [u32]) -> Result<()> {
        let own = model.node_values(&model.network.nodes[self.fused.node])?;
        match &self.kernel {
            Kernel::Direct(direct) => direct.pack::<L>(own[0], packed),
            Kernel::Winograd(winograd) => winograd.pack::<L>(own[0], packed),
            Kernel::Sliding(..) | Kernel::Other(_) => {}
        }
        Ok(())
    }

    pub fn run<L: Lanes>(
        &self,
        workers: Workers<L>,
        network: &Network,
        packed: &[u32],
        quantized: &mut Quantized,
        map: impl Fn(Value) -> Map<L>,
    ) {
        let node = &network.nodes[self.fused.node];
        let (input, output, residual) = (map(node.inputs[0]), map(self.fused.output), self.fused.residual.map(&map));
        let epilogue = Epilogue { bias: &self.bias, residual, rectifier: &self.rectifier, output };
        match &self.kernel {
            Kernel::Direct(direct) if direct.is_quantized() => {
                let input = Operand::quantized::<L>(quantized.of(workers, node.inputs[0], input), input.shape);
                direct.run(workers, packed, &input, &epilogue)
            }
            Kernel::Direct(direct) => direct.run(workers, packed, &Operand::map(&input), &epilogue),
            Kernel::Winograd(winograd) => winograd.run(workers, packed, input, &epilogue),
            Kernel::Sliding(window, reduction) => windows::slide(workers, *window, reduction, input, epilogue),
            Kernel::Other(own) => match node.op {
                // Its window depends on the size of the input.
                Op::GlobalAveragePool => {
                    let mean = Reduction::Mean { counts_padding: true };
                    windows::slide(workers, Window::covering(input.shape), &mean, input, epilogue)
                }
                Op::Concat => pixels::concatenate(workers.lanes, node.inputs.iter().copied().map(map), output),
                Op::Activation(activation) => pixels::activate(workers, activation, input, output),
                Op::Mul => pixels::multiply(workers, input, map(node.inputs[1]), output),
                Op::LayerNorm { epsilon } => pixels::layer_norm(workers, epsilon, own, input, output),
                Op::Attention { heads } => attention::attend(workers, heads, input, output),
                Op::Tokens => pixels::to_tokens(workers, &own[0], input, output),
                Op::Patches { .. } => pixels::to_patches(workers, input, output),
                op => unreachable!("{op:?} has a kernel of its own"),
            },
        }
    }
}
