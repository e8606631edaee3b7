//! The ONNX operators that only rearrange: maps, and the small constants from which exporters work out shapes.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::constant::MAX_RANK;
use super::import::{Axes, Item, Map, Translation};
use super::proto::{self, Node};
use crate::network::Op;
use crate::weights::Tensor;

impl<'a> Translation<'a> {
    pub(super) fn rearrangement(&mut self, node: &Node) -> Result<Item<'a>> {
        let constant = match (node.op_type.as_str(), self.item(node, 0)?) {
            ("Identity" | "Dropout", item) => return Ok(item),
            ("Cast", item) => {
                let is_float =
                    [proto::FLOAT, proto::FLOAT16, proto::DOUBLE].map(i64::from).contains(&node.int("to", 0));
                ensure!(is_float || !matches!(item, Item::Map(_)), "it rounds a feature map");
                return Ok(item);
            }
            ("Shape", Item::Map(x)) => {
                let dims = self.dims(x);
                let bound = |name, default| position(node.int(name, default), dims.len()).min(dims.len());
                let part = dims.get(bound("start", 0)..bound("end", i64::MAX)).unwrap_or_default();
                Tensor { dims: vec![part.len()], data: part.iter().map(|&dim| dim as f32).collect() }
            }
            ("Concat", Item::Map(x)) => return self.concat(node, x).map(Item::Map),
            ("Transpose", Item::Map(x)) => {
                let axes = match (x.axes, self.numbers(node, "perm", 1)?.as_slice()) {
                    (Axes::ChannelsLast, [0, 3, 1, 2]) => Axes::ChannelsFirst,
                    (Axes::ChannelsFirst, [0, 2, 3, 1]) => Axes::ChannelsLast,
                    _ => bail!("it is supported only between channels first and channels last"),
                };
                return Ok(Item::Map(Map { axes, ..x }));
            }
            (_, Item::Map(x)) => return self.reshape(node, x).map(Item::Map),
            ("Gather", _) => {
                let (list, indices) = (self.constant(node, 0)?, self.constant(node, 1)?);
                let pick = |&index: &f32| list.data.get(position(index as i64, list.data.len())).copied();
                let data = indices.data.iter().map(pick).collect::<Option<_>>().filter(|_| list.dims.len() == 1);
                Tensor { data: data.context("it is supported only on a list of sizes")?, dims: indices.dims }
            }
            ("Concat", _) => {
                let parts =
                    (0..node.input.len()).map(|index| self.constant(node, index)).collect::<Result<Vec<_>>>()?;
                ensure!(parts.iter().all(|part| part.dims.len() == 1), "it is supported only on lists of sizes");
                let data: Vec<_> = parts.into_iter().flat_map(|part| part.data).collect();
                Tensor { dims: vec![data.len()], data }
            }
            _ => {
                let Tensor { dims, data } = self.constant(node, 0)?;
                Tensor { dims: self.new_dims(node, dims)?, data }
            }
        };
        Ok(Item::Constant(Rc::new(constant)))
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

    /// Only flattening leaves the values where they are, and on a single position its inverse.
    fn reshape(&mut self, node: &Node, x: Map) -> Result<Map> {
        let (shape, old) = (self.shape(x), self.dims(x));
        let is_point = shape.positions() == 1;
        let axes = match self.new_dims(node, old.clone())?[..] {
            ref new if new == old => x.axes,
            [1, _] => Axes::Flat { channels_first: is_point || x.axes == Axes::ChannelsFirst },
            [1, _, 1, 1] if is_point => Axes::ChannelsFirst,
            [1, 1, 1, _] if is_point => Axes::ChannelsLast,
            ref new => bail!("reshaping {old:?} to {new:?} is not supported"),
        };
        Ok(Map { axes, ..x })
    }

    fn new_dims(&mut self, node: &Node, mut dims: Vec<usize>) -> Result<Vec<usize>> {
        let product = |dims: &[usize]| dims.iter().fold(1, |product: usize, &dim| product.saturating_mul(dim));
        let count = product(&dims);
        let numbers = self.numbers(node, "axes", 1)?;
        ensure!(numbers.len() <= MAX_RANK, "it has too many axes");
        match node.op_type.as_str() {
            "Flatten" => {
                let (before, after) = dims.split_at(position(node.int("axis", 1), dims.len()).min(dims.len()));
                dims = vec![product(before), product(after)];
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
                    dims[free] = count / product(&dims).max(1);
                }
            }
            _ => bail!("it is not supported on this input"),
        }
        ensure!(product(&dims) == count && dims.len() <= MAX_RANK, "{count} values do not fill the shape {dims:?}");
        Ok(dims)
    }
}

/// An index, which counts from the end if it is negative.
fn position(index: i64, length: usize) -> usize {
    usize::try_from(index).unwrap_or(length.saturating_sub(index.unsigned_abs() as usize))
}
