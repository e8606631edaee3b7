//! The two forms that `torch.save` writes: a zip archive, and before PyTorch 1.6 a stream of pickles.

use std::collections::{HashMap, HashSet};
use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use zip::{CompressionMethod, ZipArchive};

use super::Float;
use super::pickle::{Id, Object, Pickle, take, take_number};
use crate::weights::{Tensor, Weights, element_count};

const STREAM_MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];
const MAX_RANK: usize = 8;
const MAX_NAME_BYTES: usize = 512;
const NOT_A_STATE_DICT: &str = "the file holds no dictionary of tensors\n\
    hint: save one with `torch.save(model.state_dict(), file)`; whole pickled models and TorchScript are not read";

/// The bytes of each storage, by its key.
type Storages<'a> = HashMap<String, &'a [u8]>;

pub(super) fn parse_zip(bytes: &[u8]) -> Result<Weights> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("the PyTorch archive is damaged")?;
    let (mut pickle, mut storages) = (None, Storages::new());
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        let path = String::from_utf8_lossy(entry.name_raw());
        let name = path.split_once('/').map_or("", |(_folder, name)| name);
        let content = || {
            ensure!(entry.compression() == CompressionMethod::Stored, "`{path}` is compressed, as PyTorch never does");
            let rest = entry.data_start().and_then(|start| bytes.get(start as usize..));
            take(&mut rest.unwrap_or_default(), entry.size() as usize)
        };
        if let Some(key) = name.strip_prefix("data/") {
            storages.insert(key.to_owned(), content()?);
        } else if name == "data.pkl" {
            pickle = Some(Pickle::parse(&mut content()?)?);
        } else if name == "byteorder" {
            ensure!(content()? == b"little", "the file was saved on a big-endian machine");
        }
    }
    tensors(&pickle.context("the archive is not a PyTorch checkpoint: it has no `data.pkl`")?, &storages, bytes.len())
}

pub(super) fn parse_stream(file: &[u8]) -> Result<Weights> {
    let mut bytes = file;
    Pickle::parse(&mut bytes)?;
    let has_magic = file[..file.len() - bytes.len()].windows(STREAM_MAGIC.len()).any(|window| window == STREAM_MAGIC);
    ensure!(has_magic, "the file is a pickle, but not a PyTorch checkpoint");
    let (_version, _system) = (Pickle::parse(&mut bytes)?, Pickle::parse(&mut bytes)?);
    let (pickle, keys) = (Pickle::parse(&mut bytes)?, Pickle::parse(&mut bytes)?);

    let kinds: HashMap<_, _> = (0..pickle.objects.len()).filter_map(|id| storage(&pickle, id)).collect();
    let mut storages = Storages::new();
    for &key in keys.sequence(keys.root).context("the list of storages is damaged")? {
        let (key, kind) = keys.text(key).and_then(|key| kinds.get_key_value(key)).context("a storage is unused")?;
        let size = element_size(kind).with_context(|| format!("tensors in a `{kind}` are not supported"))?;
        let count = take_number(&mut bytes, 8)?;
        storages.insert((*key).to_owned(), take(&mut bytes, count.saturating_mul(size))?);
    }
    tensors(&pickle, &storages, file.len())
}

/// The key and the class of the storage that `id` refers to, if it does.
fn storage<'a>(pickle: &Pickle<'a>, id: Id) -> Option<(&'a str, &'a str)> {
    let Object::Persistent(reference) = pickle.objects[id] else { return None };
    let &[_, kind, key, ..] = pickle.sequence(reference)? else { return None };
    let is_short = |id: Id| matches!(pickle.objects[id], Object::Text(text) | Object::Global(text) if text.len() <= MAX_NAME_BYTES);
    if is_short(key) && is_short(kind) { pickle.text(key).zip(pickle.text(kind)) } else { None }
}

fn float(kind: &str) -> Option<Float> {
    match kind {
        "HalfStorage" => Some(Float::F16),
        "BFloat16Storage" => Some(Float::Bf16),
        "FloatStorage" => Some(Float::F32),
        "DoubleStorage" => Some(Float::F64),
        _ => None,
    }
}

fn element_size(kind: &str) -> Option<usize> {
    match kind {
        "ByteStorage" | "CharStorage" | "BoolStorage" => Some(1),
        "ShortStorage" => Some(2),
        "IntStorage" => Some(4),
        "LongStorage" => Some(8),
        _ => float(kind).map(Float::size),
    }
}

/// Every floating-point tensor in the pickle's dictionaries. Those in nested ones get dotted names.
fn tensors(pickle: &Pickle, storages: &Storages, file_size: usize) -> Result<Weights> {
    // Tied weights share a storage, but a small file must not unfold into a huge one.
    let mut allowance = 2 * file_size;
    let (mut weights, mut visited) = (Weights::new(), HashSet::new());
    let mut pending = vec![(String::new(), pickle.root)];
    while let Some((prefix, id)) = pending.pop() {
        let Object::Dict(items) = &pickle.objects[id] else { continue };
        if !visited.insert(id) {
            continue;
        }
        for &[key, value] in items.as_chunks().0 {
            let Some(key) = pickle.text(key).filter(|key| prefix.len() + key.len() <= MAX_NAME_BYTES) else { continue };
            let name = format!("{prefix}{key}");
            if let Some(view) = View::of(pickle, value) {
                let tensor =
                    view.read(storages, &mut allowance).with_context(|| format!("tensor `{name}` is damaged"))?;
                weights.insert(name, tensor);
            } else if matches!(pickle.objects[value], Object::Dict(_)) {
                pending.push((name + ".", value));
            }
        }
    }
    ensure!(!weights.is_empty(), NOT_A_STATE_DICT);
    Ok(weights)
}

/// A tensor, as a strided view of a storage.
struct View<'a> {
    key: &'a str,
    float: Float,
    offset: usize,
    dims: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> View<'a> {
    fn of(pickle: &Pickle<'a>, id: Id) -> Option<Self> {
        let arguments = |id: Id, prefix: &str| match pickle.objects[id] {
            Object::Call { function, arguments } if pickle.text(function)?.starts_with(prefix) => {
                pickle.sequence(arguments)
            }
            _ => None,
        };
        let id = arguments(id, "_rebuild_parameter").and_then(<[_]>::first).map_or(id, |&tensor| tensor);
        let &[source, offset, dims, strides, ..] = arguments(id, "_rebuild_tensor")? else { return None };
        let counts = |id| -> Option<Vec<_>> {
            pickle.sequence(id).filter(|items| items.len() <= MAX_RANK)?.iter().map(|&id| pickle.count(id)).collect()
        };
        let (key, kind) = storage(pickle, source)?;
        let (dims, strides) = (counts(dims)?, counts(strides)?);
        (dims.len() == strides.len()).then_some(Self {
            key,
            float: float(kind)?,
            offset: pickle.count(offset)?,
            dims,
            strides,
        })
    }

    /// Takes the elements that it reads out of `allowance`.
    fn read(self, storages: &Storages, allowance: &mut usize) -> Result<Tensor> {
        let count = element_count(&self.dims);
        if count == 0 {
            return Ok(Tensor { dims: self.dims, data: Vec::new() });
        }
        let axes = || self.dims.iter().copied().zip(self.strides.iter().copied()).rev();
        let span = axes().fold(1, |span: usize, (dim, stride)| span.saturating_add((dim - 1).saturating_mul(stride)));
        *allowance = allowance.checked_sub(count.max(span)).context("it is far larger than the file")?;

        let mut bytes = *storages.get(self.key).context("its storage is missing")?;
        take(&mut bytes, self.offset.saturating_mul(self.float.size()))?;
        let mut data = self.float.decode(take(&mut bytes, span * self.float.size())?);
        let row_major = axes().try_fold(1, |next, (dim, stride)| (dim == 1 || stride == next).then_some(next * dim));
        if row_major.is_none() {
            let source = |at| axes().fold((0, at), |(sum, at), (dim, stride)| (sum + at % dim * stride, at / dim)).0;
            data = (0..count).map(|at: usize| data[source(at)]).collect();
        }
        Ok(Tensor { dims: self.dims, data })
    }
}
