//! Recognises GELU where it is spelt out as `x * (1 + Erf(x / sqrt(2))) / 2`, in any order, as before operator set 20.

use std::f32::consts::FRAC_1_SQRT_2;

use anyhow::{Context, Result, ensure};

use super::import::{Erf, Item, Translation};
use super::proto::Node;
use crate::network::{Activation, Op};

const ONLY_IN_GELU: &str = "Erf is supported only as part of GELU";

impl<'a> Translation<'a> {
    pub(super) fn erf(&mut self, node: &Node) -> Result<Item<'a>> {
        let scaled = self.multiples.get(&self.map(node, 0)?.value);
        // The root may have been rounded to half precision.
        let (x, _) = *scaled.filter(|(_, factor)| (factor - FRAC_1_SQRT_2).abs() < 1e-3).context(ONLY_IN_GELU)?;
        Ok(Item::Erf(Erf { x, factor: 1.0, offset: 0.0 }))
    }

    /// An operator that takes `erf`, and as its input `other` a number or the map that completes the GELU.
    pub(super) fn with_erf(&mut self, node: &Node, erf: Erf, other: usize) -> Result<Item<'a>> {
        let Erf { x, factor, offset } = erf;
        if let Item::Map(y) = self.item(node, other)? {
            let multiple = self.multiples.get(&y.value).filter(|(of, _)| of.value == x.value).map(|(_, times)| *times);
            let times = if y.value == x.value { 1.0 } else { multiple.context(ONLY_IN_GELU)? };
            ensure!(node.op_type == "Mul" && factor == offset && y.axes == x.axes, ONLY_IN_GELU);
            let name = format!("{}/gelu", node.output[0]);
            let gelu = self.layer(&name, Op::Activation(Activation::Gelu), &[x], 0, Vec::new())?;
            let channels = self.shape(x).channels;
            return self.affine(node, gelu, vec![2.0 * factor * times; channels], vec![0.0; channels]).map(Item::Map);
        }
        let (factor, offset) = match (node.op_type.as_str(), &self.constant(node, other)?.data[..]) {
            ("Add", [number]) => (factor, offset + number),
            ("Mul", [number]) => (factor * number, offset * number),
            ("Div", [number]) if other == 1 => (factor / number, offset / number),
            _ => anyhow::bail!(ONLY_IN_GELU),
        };
        Ok(Item::Erf(Erf { x, factor, offset }))
    }
}
