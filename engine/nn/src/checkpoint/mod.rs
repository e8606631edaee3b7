//! Reads weights from safetensors and PyTorch files. Nothing in a file is ever run.

mod pickle;
mod state_dict;
mod torch;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::weights::{Tensor, Weights};
pub use state_dict::{model, state_dict};

const MAX_FILE_BYTES: u64 = 2 << 30;

/// The floating-point tensors of a file, in its own names and layouts.
pub fn read(file: &Path) -> Result<Weights> {
    read_bytes(file)
        .and_then(|bytes| parse(&bytes))
        .with_context(|| format!("cannot read weights from {}", file.display()))
}

/// A whole file of weights, unless it is past the limit of size.
pub(crate) fn read_bytes(file: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(file)?;
    ensure!(metadata.is_file(), "it is not a file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, "the file is larger than the limit of {} GiB", MAX_FILE_BYTES >> 30);
    Ok(fs::read(file)?)
}

/// As [`read`], from a file's content.
pub fn parse(bytes: &[u8]) -> Result<Weights> {
    if bytes.get(8) == Some(&b'{') {
        parse_safetensors(bytes).context("the safetensors file is damaged")
    } else if bytes.starts_with(b"PK\x03\x04") {
        torch::parse_zip(bytes)
    } else if bytes.starts_with(&[pickle::PROTO]) {
        torch::parse_stream(bytes)
    } else if bytes.starts_with(b"version https://git-lfs") {
        bail!("the file is a Git LFS pointer\nhint: fetch its content with `git lfs pull`")
    } else {
        bail!("the file is neither safetensors nor a PyTorch checkpoint")
    }
}

/// Writes `tensors` as a safetensors file.
pub fn write(file: &Path, tensors: &Weights) -> Result<()> {
    let views = tensors.iter().map(|(name, tensor)| {
        Ok((name, TensorView::new(Dtype::F32, tensor.dims.clone(), bytemuck::cast_slice(&tensor.data))?))
    });
    safetensors::serialize_to_file(views.collect::<Result<Vec<_>>>()?, None, file)
        .with_context(|| format!("cannot write {}", file.display()))
}

fn parse_safetensors(bytes: &[u8]) -> Result<Weights> {
    let convert = |(name, view): (&str, TensorView)| {
        let float = match view.dtype() {
            Dtype::F16 => Float::F16,
            Dtype::BF16 => Float::Bf16,
            Dtype::F32 => Float::F32,
            Dtype::F64 => Float::F64,
            _ => return None,
        };
        Some((name.to_owned(), Tensor { dims: view.shape().to_vec(), data: float.decode(view.data()) }))
    };
    Ok(SafeTensors::deserialize(bytes)?.iter().filter_map(convert).collect())
}

/// A little-endian floating-point type.
#[derive(Clone, Copy)]
pub(crate) enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Vec<f32> {
        fn each<const N: usize>(bytes: &[u8], convert: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().map(|&chunk| convert(chunk)).collect()
        }
        match self {
            Self::F16 => each(bytes, |chunk| f16::from_le_bytes(chunk).to_f32()),
            Self::Bf16 => each(bytes, |chunk| bf16::from_le_bytes(chunk).to_f32()),
            Self::F32 => each(bytes, f32::from_le_bytes),
            Self::F64 => each(bytes, |chunk| f64::from_le_bytes(chunk) as f32),
        }
    }
}
