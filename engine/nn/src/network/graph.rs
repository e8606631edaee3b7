//! The operations, and the graph of them that is a network.

use serde::{Deserialize, Serialize};

use super::activation::Activation;
use super::shape::Shape;
use super::window::Window;

/// The output channels for each input channel in the depthwise convolutions that can be trained.
pub(crate) const DEPTHWISE_MULTIPLIER: usize = 6;

/// A feature map of a network: 0 is the input, and `i + 1` is the output of node `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Value(pub usize);

impl Value {
    pub const INPUT: Self = Self(0);
}

/// A convolution. Its weight is `[kernel height, kernel width, input channels / groups, output channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conv {
    pub window: Window,
    pub groups: usize,
    pub bias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Conv(Conv),
    /// A fully connected layer with a bias. It runs as a convolution whose kernel covers the whole map.
    Dense,
    BatchNorm {
        epsilon: f32,
    },
    /// One learned negative slope for each channel.
    PRelu,
    Relu,
    /// Padding never wins the maximum.
    MaxPool(Window),
    GlobalAveragePool,
    Add,
    /// Joins the inputs along their channels.
    Concat,
    Scale(f32),
    Activation(Activation),
    /// The second input has the shape of the first, or one position that scales every position of the first.
    Mul,
    AveragePool {
        window: Window,
        /// Whether padding counts as zeros in the mean, or is left out.
        counts_padding: bool,
    },
    /// Standardises each position over its channels, then scales and shifts each channel.
    LayerNorm {
        epsilon: f32,
    },
    /// Self-attention among the positions. The input's channels are the queries, then the keys, then the values.
    Attention {
        heads: usize,
    },
    /// Lines the positions up in one row behind a class token of zeros, and adds a learned embedding to each token.
    Tokens,
    /// Undoes [`Op::Tokens`]: drops the class token, and folds the others into rows of this width.
    Patches {
        width: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Unique in the network, and the prefix of the node's weights, as in `{name}.weight`.
    pub name: String,
    pub op: Op,
    pub inputs: Vec<Value>,
    /// The shape of the output.
    pub shape: Shape,
}

/// Nodes in an order in which each follows its inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub input: Shape,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Value>,
}

impl Network {
    pub fn shape(&self, value: Value) -> Shape {
        value.0.checked_sub(1).map_or(self.input, |node| self.nodes[node].shape)
    }

    /// Each node with the value that it puts out.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index + 1), node))
    }

    pub fn input_shape(&self, node: &Node) -> Shape {
        self.shape(node.inputs[0])
    }

    /// The convolution that `node` runs as, if it is a convolution or a dense layer.
    pub fn as_conv(&self, node: &Node) -> Option<Conv> {
        match node.op {
            Op::Conv(conv) => Some(conv),
            Op::Dense => Some(Conv { window: Window::covering(self.input_shape(node)), groups: 1, bias: true }),
            _ => None,
        }
    }

    /// The same function with smaller kernels: taps that only ever meet padding are left out.
    pub fn without_dead_taps(&self) -> Self {
        let mut network = self.clone();
        for (node, original) in network.nodes.iter_mut().zip(&self.nodes) {
            if let Op::Conv(conv) = &mut node.op {
                conv.window = conv.window.without_dead_taps(self.input_shape(original));
            }
        }
        network
    }
}
