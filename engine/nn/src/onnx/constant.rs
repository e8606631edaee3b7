//! Decodes the constants of an ONNX graph, which may lie in files beside it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use prost::bytes::Bytes;

use super::proto;
use crate::checkpoint::{self, Float};
use crate::weights::{Tensor, element_count};

pub const MAX_RANK: usize = 8;

/// Whole numbers become floats too: the sizes and axes among them are small enough to be exact.
pub fn decode(tensor: &proto::Tensor) -> Result<Tensor> {
    let (name, raw) = (&tensor.name, &tensor.raw_data);
    // Without raw data, the bits of each 16-bit float are in a whole number.
    let halves = || Vec::from_iter(tensor.int32_data.iter().flat_map(|&bits| (bits as u16).to_le_bytes()));
    let data: Vec<f32> = match tensor.data_type {
        proto::FLOAT if raw.is_empty() => tensor.float_data.clone(),
        proto::FLOAT => Float::F32.decode(raw),
        proto::FLOAT16 if raw.is_empty() => Float::F16.decode(&halves()),
        proto::FLOAT16 => Float::F16.decode(raw),
        proto::BFLOAT16 if raw.is_empty() => Float::Bf16.decode(&halves()),
        proto::BFLOAT16 => Float::Bf16.decode(raw),
        proto::DOUBLE if raw.is_empty() => tensor.double_data.iter().map(|&value| value as f32).collect(),
        proto::DOUBLE => Float::F64.decode(raw),
        proto::INT32 => {
            let unpacked = raw.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
            unpacked.chain(tensor.int32_data.iter().copied()).map(|value| value as f32).collect()
        }
        proto::INT64 => {
            let unpacked = raw.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
            unpacked.chain(tensor.int64_data.iter().copied()).map(|value| value as f32).collect()
        }
        proto::BOOL => {
            raw.iter().map(|&flag| flag.into()).chain(tensor.int32_data.iter().map(|&flag| flag as f32)).collect()
        }
        other => {
            bail!("constant `{name}` has data type {other}, which is not supported")
        }
    };
    let dims: Vec<_> = tensor.dims.iter().map(|&dim| usize::try_from(dim).unwrap_or(usize::MAX)).collect();
    let count = element_count(&dims);
    ensure!(dims.len() <= MAX_RANK && count == data.len(), "constant `{name}` is not as long as its shape says");
    Ok(Tensor { dims, data })
}

pub fn of_attribute(attribute: &proto::Attribute) -> Result<Tensor> {
    let list = |data: Vec<f32>| Tensor { dims: vec![data.len()], data };
    Ok(match (attribute.name.as_str(), &attribute.t) {
        (_, Some(tensor)) => decode(tensor)?,
        ("value_float", _) => Tensor { dims: Vec::new(), data: vec![attribute.f()] },
        ("value_int", _) => Tensor { dims: Vec::new(), data: vec![attribute.i() as f32] },
        ("value_floats", _) => list(attribute.floats.clone()),
        ("value_ints", _) => list(attribute.ints.iter().map(|&value| value as f32).collect()),
        (other, _) => bail!("a constant given as `{other}` is not supported"),
    })
}

/// Fills in the constants that are stored in other files of `folder`, and gives those files.
pub fn load_external(
    graph: &mut proto::Graph,
    folder: &Path,
    fetch: &dyn Fn(&str) -> Result<()>,
) -> Result<Vec<PathBuf>> {
    let mut files = BTreeMap::<PathBuf, Bytes>::new();
    let in_nodes = graph.node.iter_mut().flat_map(|node| &mut node.attribute).flat_map(|value| value.t.as_deref_mut());
    for tensor in graph.initializer.iter_mut().chain(in_nodes) {
        let field = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let Some(location) = field("location") else { continue };
        let stays_inside =
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "it keeps weights in `{location}`, outside its own folder");
        let content = match files.entry(folder.join(location)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                fetch(location)?;
                let missing = || format!("its weights are in `{location}`, which cannot be read beside it");
                let content = checkpoint::read_bytes(new.key()).with_context(missing)?;
                new.insert(content.into())
            }
        };
        let number = |key| field(key).map(|text| text.parse::<usize>()).transpose();
        let start = number("offset")?.unwrap_or(0);
        let end = number("length")?.map_or(content.len(), |length| start.saturating_add(length));
        ensure!(start <= end && end <= content.len(), "`{location}` ends before constant `{}` does", tensor.name);
        tensor.raw_data = content.slice(start..end);
    }
    Ok(files.into_keys().collect())
}
