//! The ONNX operators that only rearrange a map, or ask for its shape.

use anyhow::{Result, bail, ensure};

use super::constant::MAX_RANK;
use super::import::{Axes, Item, Map, Translation};
use super::proto::{self, Node};
use crate::network::{Op, Shape};
use crate::weights::{Tensor, element_count};

impl<'a> Translation<'a> {
    pub(super) fn rearrangement(&mut self, node: &Node) -> Result<Map> {
        let x = self.map(node, 0)?;
        match node.op_type.as_str() {
            "Cast" if proto::is_float(node.int("to", 0)) => Ok(x),
            "Cast" => bail!("it rounds a feature map"),
            "Concat" => self.concat(node, x),
            "Transpose" => match (x.axes, self.numbers(node, "perm", 1)?.as_slice()) {
                (Axes::ChannelsLast, [0, 3, 1, 2]) => Ok(Map { axes: Axes::ChannelsFirst, ..x }),
                (Axes::ChannelsFirst, [0, 2, 3, 1]) => Ok(Map { axes: Axes::ChannelsLast, ..x }),
                _ => bail!("it is supported only between channels first and channels last"),
            },
            _ => self.reshape(node, x),
        }
    }

    pub(super) fn shape_of(&mut self, node: &Node) -> Result<Item<'a>> {
        let dims = match self.item(node, 0)? {
            Item::Map(x) => self.dims(x),
            _ => self.constant(node, 0)?.dims,
        };
        let bound = |name, default| position(node.int(name, default), dims.len()).min(dims.len());
        let part = dims.get(bound("start", 0)..bound("end", i64::MAX)).unwrap_or_default();
        Ok(self
            .new_constant(Tensor { dims: vec![part.len()], data: part.iter().map(|&dim| dim as f32).collect() }, true))
    }

    /// The shape that ONNX gives `x`, in a batch of one.
    fn dims(&self, x: Map) -> Vec<usize> {
        let shape = self.shape(x);
        match x.axes {
            Axes::ChannelsFirst => vec![1, shape.channels, shape.height, shape.width],
            Axes::ChannelsLast => vec![1, shape.height, shape.width, shape.channels],
            Axes::Flat { .. } => vec![1, shape.elements()],
        }
    }

    fn concat(&mut self, node: &Node, first: Map) -> Result<Map> {
        let parts = (0..node.input.len()).map(|index| self.map(node, index)).collect::<Result<Vec<_>>>()?;
        let joins_channels = match (first.axes, position(node.int("axis", 1), self.dims(first).len())) {
            (Axes::ChannelsFirst, 1) | (Axes::ChannelsLast, 3) => true,
            (Axes::Flat { .. }, 1) => self.shape(first).positions() == 1,
            _ => false,
        };
        ensure!(joins_channels && parts.iter().all(|part| part.axes == first.axes), "it does not join channels");
        self.layer(&node.output[0], Op::Concat, &parts, 0, Vec::new())
    }

    /// Only flattening leaves the values where they are, on a single position its inverse, and moving a single channel.
    fn reshape(&mut self, node: &Node, x: Map) -> Result<Map> {
        let (shape, old) = (self.shape(x), self.dims(x));
        let is_point = shape.positions() == 1;
        let is_grey = |height, width| shape == Shape::new(height, width, 1);
        let axes = match self.new_dims(node, old.clone())?[..] {
            ref new if new == old => x.axes,
            [1, _] => Axes::Flat { channels_first: is_point || x.axes == Axes::ChannelsFirst },
            [1, _, 1, 1] if is_point => Axes::ChannelsFirst,
            [1, 1, 1, _] if is_point => Axes::ChannelsLast,
            [1, 1, height, width] if is_grey(height, width) => Axes::ChannelsFirst,
            [1, height, width, 1] if is_grey(height, width) => Axes::ChannelsLast,
            ref new => bail!("reshaping {old:?} to {new:?} is not supported"),
        };
        Ok(Map { axes, ..x })
    }

    pub(super) fn new_dims(&mut self, node: &Node, mut dims: Vec<usize>) -> Result<Vec<usize>> {
        let count = element_count(&dims);
        let numbers = self.numbers(node, "axes", 1)?;
        ensure!(numbers.len() <= MAX_RANK, "it has too many axes");
        match node.op_type.as_str() {
            "Flatten" => {
                let (before, after) = dims.split_at(position(node.int("axis", 1), dims.len()).min(dims.len()));
                dims = vec![element_count(before), element_count(after)];
            }
            "Squeeze" => {
                let axes: Vec<_> = numbers.iter().map(|&axis| position(axis, dims.len())).collect();
                let stays =
                    |&(axis, dim): &(usize, usize)| if axes.is_empty() { dim != 1 } else { !axes.contains(&axis) };
                dims = dims.into_iter().enumerate().filter(stays).map(|(_, dim)| dim).collect();
            }
            "Unsqueeze" => {
                let rank = dims.len() + numbers.len();
                let (axes, mut old) =
                    (numbers.iter().map(|&axis| position(axis, rank)).collect::<Vec<_>>(), dims.into_iter());
                dims = (0..rank).filter_map(|axis| if axes.contains(&axis) { Some(1) } else { old.next() }).collect();
            }
            "Reshape" => {
                let is_map = matches!(self.item(node, 0)?, Item::Map(_));
                let size = |(axis, &number): (usize, &i64)| match number {
                    // An export may have a fixed batch size written into its shapes.
                    1.. if axis == 0 && is_map => 1,
                    0 => dims.get(axis).copied().unwrap_or(0),
                    _ => number.unsigned_abs() as usize,
                };
                dims = numbers.iter().enumerate().map(size).collect();
                if let Some(free) = numbers.iter().position(|&number| number == -1) {
                    dims[free] = count / element_count(&dims).max(1);
                }
            }
            _ => bail!("it is not supported on this input"),
        }
        ensure!(
            element_count(&dims) == count && dims.len() <= MAX_RANK,
            "{count} values do not fill the shape {dims:?}"
        );
        Ok(dims)
    }
}

/// An index, which counts from the end if it is negative.
pub(super) fn position(index: i64, length: usize) -> usize {
    usize::try_from(index).unwrap_or(length.saturating_sub(index.unsigned_abs() as usize))
}
