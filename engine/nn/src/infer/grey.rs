//! The network that only turns colours into grey. The tuned kernels would pad its one channel to a whole vector.

use anyhow::Result;

use super::{Backend, PIXEL_GROUP};
use crate::network::{Conv, Network, Op, Value, Window};
use crate::weights::Model;

/// Each colour's weight.
pub(super) struct Grey([f32; 3]);

impl Grey {
    pub fn of(model: &Model) -> Result<Option<Self>> {
        let mix = Op::Conv(Conv { window: Window::pointwise(), groups: 1, bias: false });
        Ok(match &model.network.nodes[..] {
            [node] if node.op == mix && node.shape.channels == 1 && model.network.outputs == [Value(1)] => {
                model.node_values(node)?[0].try_into().ok().map(Self)
            }
            _ => None,
        })
    }
}

impl Backend for Grey {
    fn group_size(&self, _: &Network) -> usize {
        PIXEL_GROUP
    }

    fn run(&self, _: &Network, samples: &[f32], _: usize) -> Result<Vec<Vec<f32>>> {
        let Self([of_red, of_green, of_blue]) = *self;
        let grey =
            samples.as_chunks().0.iter().map(|[red, green, blue]| red * of_red + green * of_green + blue * of_blue);
        Ok(vec![grey.collect()])
    }
}
