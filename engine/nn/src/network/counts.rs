//! The weights that a network holds and the arithmetic that it costs.

use super::{Network, Node, Op};

/// One tensor of a node's weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub dims: Vec<usize>,
    /// False for batch norm's running statistics, which are stored but not learned.
    pub trainable: bool,
}

impl Parameter {
    pub fn elements(&self) -> usize {
        self.dims.iter().product()
    }
}

impl Network {
    /// The tensors of `node`, in the order weight, bias, running mean, running variance.
    pub fn parameters(&self, node: &Node) -> Vec<Parameter> {
        let channels = node.shape.channels;
        let tensor =
            |suffix: &str, dims, trainable| Parameter { name: format!("{}.{suffix}", node.name), dims, trainable };
        let per_channel = |suffix: &str, trainable| tensor(suffix, vec![channels], trainable);
        if let Some(conv) = self.as_conv(node) {
            let [height, width] = conv.window.kernel;
            let dims = vec![height, width, self.input_shape(node).channels / conv.groups, channels];
            return [tensor("weight", dims, true)]
                .into_iter()
                .chain(conv.bias.then(|| per_channel("bias", true)))
                .collect();
        }
        match node.op {
            Op::BatchNorm { .. } => vec![
                per_channel("weight", true),
                per_channel("bias", true),
                per_channel("running_mean", false),
                per_channel("running_var", false),
            ],
            Op::PRelu => vec![per_channel("weight", true)],
            Op::LayerNorm { .. } => vec![per_channel("weight", true), per_channel("bias", true)],
            Op::Tokens => vec![tensor("weight", vec![node.shape.positions(), channels], true)],
            _ => Vec::new(),
        }
    }

    pub fn all_parameters(&self) -> impl Iterator<Item = Parameter> {
        self.nodes.iter().flat_map(|node| self.parameters(node))
    }

    /// Learned numbers in `node`.
    pub fn node_params(&self, node: &Node) -> usize {
        self.parameters(node).iter().filter(|parameter| parameter.trainable).map(Parameter::elements).sum()
    }

    /// Two for each multiply-add of a convolution, dense layer or attention on one sample, padding included.
    pub fn node_flops(&self, node: &Node) -> u64 {
        if let Op::Attention { .. } = node.op {
            return 4 * node.shape.positions() as u64 * node.shape.elements() as u64;
        }
        self.as_conv(node)
            .map_or(0, |conv| self.tap_flops(node, conv.groups) * (node.shape.positions() * conv.window.taps()) as u64)
    }

    pub fn params(&self) -> usize {
        self.nodes.iter().map(|node| self.node_params(node)).sum()
    }

    /// The nominal count, which papers quote and fitness uses.
    pub fn flops(&self) -> u64 {
        self.nodes.iter().map(|node| self.node_flops(node)).sum()
    }

    /// The count without multiplications by padding.
    pub fn executed_flops(&self) -> u64 {
        let executed = |node| {
            let Some(conv) = self.as_conv(node) else { return self.node_flops(node) };
            let taps = conv.window.sources(self.input_shape(node)).into_iter().flatten().count();
            self.tap_flops(node, conv.groups) * taps as u64
        };
        self.nodes.iter().map(executed).sum()
    }

    fn tap_flops(&self, node: &Node, groups: usize) -> u64 {
        2 * (self.input_shape(node).channels / groups * node.shape.channels) as u64
    }
}
