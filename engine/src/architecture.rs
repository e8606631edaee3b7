//! The sizes and layers of a head on a backbone.

use std::hash::{DefaultHasher, Hash, Hasher};

use engine_model::file::stored_weights;
use engine_model::uncertainty;
use engine_nn::head::Genome;
use engine_nn::network::{Network, Op, Shape};

use crate::fitness::{Architecture, LayerSummary, ModelSize};

/// What a head needs to know of the backbone below it.
#[derive(Debug, Clone, Copy)]
pub struct Tap {
    /// Of the features.
    pub shape: Shape,
    params: u64,
    stored: u64,
    /// As executed.
    flops: u64,
    /// Of each head on it.
    pub outputs: usize,
    /// In the final model.
    heads: u64,
    uncertainties: usize,
}

impl Tap {
    /// `backbone` ends at the tapped layer.
    pub fn of(backbone: &Network, outputs: usize, heads: usize, uncertainties: usize) -> Self {
        Self {
            shape: backbone.shape(backbone.outputs[0]),
            params: backbone.params() as u64,
            stored: stored_weights(backbone),
            flops: backbone.executed_flops(),
            outputs,
            heads: heads as u64,
            uncertainties,
        }
    }

    /// The size of a model whose head is empty.
    pub fn backbone_size(&self) -> ModelSize {
        let (total_mb, total_mflops) = (megabytes(self.stored), mega(self.flops));
        ModelSize { total_params: self.params, total_mb, total_mflops, ..ModelSize::default() }
    }

    pub fn size(&self, genome: &Genome) -> ModelSize {
        let head = genome.network(self.shape, self.outputs);
        let (params, flops) = (head.params() as u64, head.flops());
        let branch = (self.uncertainties > 0).then(|| uncertainty::branch(&head, self.uncertainties));
        let (branch_weights, branch_flops) = branch.map_or((0, 0), |own| (stored_weights(&own), own.executed_flops()));
        let (stored, executed) =
            (self.heads * stored_weights(&head.without_dead_taps()) + branch_weights, head.executed_flops());
        ModelSize {
            params,
            mb: megabytes(stored),
            mflops: mega(flops),
            executed_mflops: mega(executed),
            total_params: self.heads * params + self.params,
            total_mb: megabytes(stored + self.stored),
            total_mflops: mega(self.heads * executed + branch_flops + self.flops),
            ms: None,
        }
    }

    /// Equal for genomes that differ only in genes without effect, such as the kernel of a block that is left out.
    pub fn identity(&self, genome: &Genome) -> u64 {
        let (head, mut hasher) = (genome.network(self.shape, self.outputs), DefaultHasher::new());
        let Genome { size, layer, dropout, learning_rate, batch_size, weight_decay, augment, .. } = genome;
        (size, layer, dropout, learning_rate, batch_size, weight_decay, augment).hash(&mut hasher);
        for node in &head.nodes {
            let Shape { height, width, channels } = node.shape;
            (&node.name, &node.inputs, height, width, channels, head.node_params(node)).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn architecture(&self, genome: &Genome) -> Architecture {
        let head = genome.network(self.shape, self.outputs);
        let layers = head.nodes.iter().map(|node| {
            let (kind, kernel) = match &node.op {
                Op::Conv(conv) => (if conv.groups > 1 { "depthwise" } else { "conv" }, conv.window.kernel[0]),
                Op::MaxPool(window) => ("pool", window.kernel[0]),
                // A head's nodes are named after what they do.
                _ => (node.name.rsplit('.').next().unwrap_or_default(), 0),
            };
            LayerSummary {
                name: node.name.clone(),
                kind: kind.to_owned(),
                kernel,
                shape: [node.shape.height, node.shape.width, node.shape.channels],
                params: head.node_params(node) as u64,
                mflops: mega(head.node_flops(node)),
            }
        });
        Architecture { genome: genome.to_string(), size: self.size(genome), layers: layers.collect() }
    }
}

/// The size of that many 32-bit weights.
pub fn megabytes(weights: u64) -> f64 {
    mega(4 * weights)
}

fn mega(count: u64) -> f64 {
    count as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use engine_nn::backbone::Backbone;

    use super::*;

    #[test]
    fn only_genes_with_an_effect_change_the_identity() {
        let tap = Tap::of(&Backbone::ResNet18.network(64, &["layer2"]).unwrap(), 3, 1, 0);
        let base =
            Genome::parse("blocks=002140,kernels=333131,layout=compact,last_width=32", Genome::BASELINE).unwrap();
        let is_same = |gene: &str| tap.identity(&Genome::parse(gene, base).unwrap()) == tap.identity(&base);
        assert!(["last_width=64", "kernels=333111"].into_iter().all(is_same));
        assert!(!["kernels=133131", "blocks=102140", "stem_width=16", "dropout=0.5"].into_iter().any(is_same));
    }
}
