//! Works out operators whose inputs are all constants. Exporters leave such sub-graphs, mostly to compute paddings.

use anyhow::{Context, Result, bail, ensure};

use super::constant::{self, MAX_RANK};
use super::import::Translation;
use super::proto::Node;
use super::reshaping::position;
use crate::weights::{Tensor, element_count};

/// The most values of one computed constant.
const MAX_ELEMENTS: usize = 1 << 24;

impl Translation<'_> {
    pub(super) fn fold(&mut self, node: &Node) -> Result<Tensor> {
        let x = self.constant(node, 0)?;
        let each = |function: fn(f32) -> f32| Tensor {
            dims: x.dims.clone(),
            data: x.data.iter().map(|&x| function(x)).collect(),
        };
        let mut combined = |function: fn(&[f32]) -> f32| {
            let inputs = (0..node.input.len()).map(|index| self.constant(node, index)).collect::<Result<Vec<_>>>()?;
            let arity = if node.op_type == "Where" { 3 } else { 2 };
            ensure!(inputs.len() == arity, "it is supported only with {arity} inputs");
            broadcast(&inputs, function)
        };
        match node.op_type.as_str() {
            // The caller rounds every result that has a type of whole numbers.
            "Cast" => Ok(x),
            "Neg" => Ok(each(|x| -x)),
            "Abs" => Ok(each(f32::abs)),
            "Ceil" => Ok(each(f32::ceil)),
            "Floor" => Ok(each(f32::floor)),
            "Sqrt" => Ok(each(f32::sqrt)),
            "Reciprocal" => Ok(each(f32::recip)),
            "Relu" => Ok(each(|x| x.max(0.0))),
            "Add" => combined(|x| x[0] + x[1]),
            "Sub" => combined(|x| x[0] - x[1]),
            "Mul" => combined(|x| x[0] * x[1]),
            "Div" => combined(|x| x[0] / x[1]),
            "Mod" if node.int("fmod", 0) == 0 => combined(|x| x[0] - x[1] * (x[0] / x[1]).floor()),
            "Max" => combined(|x| x[0].max(x[1])),
            "Min" => combined(|x| x[0].min(x[1])),
            "Equal" => combined(|x| f32::from(x[0] == x[1])),
            "Less" => combined(|x| f32::from(x[0] < x[1])),
            "Greater" => combined(|x| f32::from(x[0] > x[1])),
            "Where" => combined(|x| if x[0] == 0.0 { x[2] } else { x[1] }),
            "Clip" => {
                let (min, max) = self.clip_bounds(node)?;
                Ok(Tensor { data: x.data.iter().map(|x| x.max(min).min(max)).collect(), dims: x.dims })
            }
            "ConstantOfShape" => {
                let value = node.attribute("value").map(constant::of_attribute).transpose()?;
                let value = value.and_then(|value| value.data.first().copied()).unwrap_or(0.0);
                tabulate(x.data.iter().map(|&size| size as usize).collect(), |_| value)
            }
            "Gather" => {
                let indices = self.constant(node, 1)?;
                let pick = |&index: &f32| x.data.get(position(index as i64, x.data.len())).copied();
                let data = indices.data.iter().map(pick).collect::<Option<_>>().filter(|_| x.dims.len() == 1);
                Ok(Tensor { data: data.context("it is supported only on a list of sizes")?, dims: indices.dims })
            }
            "Concat" => {
                let parts =
                    (0..node.input.len()).map(|index| self.constant(node, index)).collect::<Result<Vec<_>>>()?;
                ensure!(parts.iter().all(|part| part.dims.len() == 1), "it is supported only on lists of sizes");
                let data: Vec<_> = parts.into_iter().flat_map(|part| part.data).collect();
                Ok(Tensor { dims: vec![data.len()], data })
            }
            "Transpose" => transpose(&x, &self.numbers(node, "perm", 1)?),
            "Slice" => self.slice(node, &x),
            _ => Ok(Tensor { dims: self.new_dims(node, x.dims)?, data: x.data }),
        }
    }

    fn slice(&mut self, node: &Node, x: &Tensor) -> Result<Tensor> {
        let (starts, ends) = (self.numbers(node, "starts", 1)?, self.numbers(node, "ends", 2)?);
        let (axes, steps) = (self.numbers(node, "axes", 3)?, self.numbers(node, "steps", 4)?);
        let (mut dims, mut walks) = (x.dims.clone(), vec![(0, 1); x.dims.len()]);
        for (index, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
            let axis = axes.get(index).map_or(index, |&axis| position(axis, x.dims.len()));
            let size = *x.dims.get(axis).context("it names an axis that its input lacks")? as i64;
            let step = steps.get(index).map_or(1, |&step| step.clamp(i32::MIN.into(), i32::MAX.into()));
            ensure!(step != 0, "its step is zero");
            // Going backwards, the place before the first value is where a slice may end.
            let (first, last) = if step > 0 { (0, size) } else { (-1, size - 1) };
            let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at }.clamp(first, last));
            dims[axis] = (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
            walks[axis] = (start, step);
        }
        tabulate(dims, |at| value_at(x, |axis| (walks[axis].0 + walks[axis].1 * at[axis] as i64) as usize))
    }
}

fn transpose(x: &Tensor, permutation: &[i64]) -> Result<Tensor> {
    let rank = x.dims.len();
    let order: Vec<usize> = match permutation {
        [] => (0..rank).rev().collect(),
        _ => permutation.iter().map(|&axis| axis as usize).collect(),
    };
    let places: Option<Vec<_>> = (0..rank).map(|axis| order.iter().position(|&old| old == axis)).collect();
    let places = places.filter(|_| order.len() == rank).context("its `perm` does not fit its input")?;
    tabulate(order.iter().map(|&old| x.dims[old]).collect(), |at| value_at(x, |axis| at[places[axis]]))
}

/// Applies `function` to the values at each position, as NumPy broadcasts.
fn broadcast(inputs: &[Tensor], function: fn(&[f32]) -> f32) -> Result<Tensor> {
    let rank = inputs.iter().map(|input| input.dims.len()).max().unwrap_or(0);
    let mut dims = vec![1; rank];
    for (dim, &own) in inputs.iter().flat_map(|input| (rank - input.dims.len()..).zip(&input.dims)) {
        match dims[dim] {
            1 => dims[dim] = own,
            other if own == 1 || own == other => {}
            _ => bail!("the shapes of its inputs do not match"),
        }
    }
    tabulate(dims, |at| {
        let value = |x: &Tensor| value_at(x, |axis| at[rank - x.dims.len() + axis] % x.dims[axis]);
        function(&inputs.iter().map(value).collect::<Vec<_>>())
    })
}

fn value_at(x: &Tensor, index_on: impl Fn(usize) -> usize) -> f32 {
    x.data[x.dims.iter().enumerate().fold(0, |offset, (axis, dim)| offset * dim + index_on(axis))]
}

/// The tensor with the value that `value` gives for each position.
fn tabulate(dims: Vec<usize>, value: impl Fn(&[usize]) -> f32) -> Result<Tensor> {
    let count = element_count(&dims);
    ensure!(dims.len() <= MAX_RANK && count <= MAX_ELEMENTS, "its result is too large");
    let data = (0..count).map(|mut offset| {
        let mut at = [0; MAX_RANK];
        for (axis, dim) in dims.iter().enumerate().rev() {
            (at[axis], offset) = (offset % dim, offset / dim);
        }
        value(&at)
    });
    Ok(Tensor { data: data.collect(), dims })
}
