//! Memory on a GPU.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use candle_core::{CpuStorage, DType, InplaceOp1, Layout, Tensor};

use super::driver::{Address, Stream};

/// Bytes that belong to one stream.
pub struct Buffer {
    pub address: Address,
    len: usize,
    stream: Arc<dyn Stream>,
    _owner: Box<dyn Send + Sync>,
}

impl Buffer {
    pub fn zeros(stream: &Arc<dyn Stream>, len: usize) -> Result<Self> {
        let allocated = stream.allocate(len.max(1));
        let (address, owner) = allocated.with_context(|| format!("the GPU cannot allocate {} MB", len >> 20))?;
        Ok(Self { address, len, stream: stream.clone(), _owner: owner })
    }

    pub fn holding<T: Pod>(stream: &Arc<dyn Stream>, values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeros(stream, size_of_val(values))?;
        buffer.write(values)?;
        Ok(buffer)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Queues a copy to the start of the buffer.
    pub fn write<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        assert!(size_of_val(values) <= self.len);
        // SAFETY: the values fit.
        unsafe { self.stream.write(self.address, bytemuck::cast_slice(values)) }
    }

    /// Waits for the stream's work, then reads the first `len` floats.
    pub fn read(&self, len: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0f32; len];
        assert!(size_of_val(values.as_slice()) <= self.len);
        // SAFETY: the buffer holds that many.
        unsafe { self.stream.read(self.address, bytemuck::cast_slice_mut(&mut values)) }?;
        Ok(values)
    }
}

/// Where a contiguous tensor of floats lies, for as long as it lives. It must be on the device of a `CandleStream`.
pub fn address_of(tensor: &Tensor) -> Result<Address> {
    ensure!(tensor.is_contiguous(), "a kernel needs a contiguous tensor");
    let locate = Locate { dtype: tensor.dtype(), storage: Cell::new(0) };
    tensor.inplace_op1(&locate)?;
    Ok(locate.storage.get() + (tensor.layout().start_offset() * locate.dtype.size_in_bytes()) as Address)
}

/// Finds a tensor's storage. It is a custom operation because nothing else in candle lends that for writing.
struct Locate {
    dtype: DType,
    storage: Cell<Address>,
}

impl InplaceOp1 for Locate {
    fn name(&self) -> &'static str {
        "locate"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
        let address = match storage {
            CpuStorage::F16(values) => values.as_mut_ptr().expose_provenance(),
            CpuStorage::BF16(values) => values.as_mut_ptr().expose_provenance(),
            CpuStorage::F32(values) => values.as_mut_ptr().expose_provenance(),
            _ => candle_core::bail!("no kernel takes {:?}", self.dtype),
        };
        self.storage.set(address as Address);
        Ok(())
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(&self, storage: &mut candle_core::CudaStorage, _: &Layout) -> candle_core::Result<()> {
        super::nvidia::address_of(storage, self.dtype).map(|address| self.storage.set(address))
    }
}
