//! Device memory.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Pod;

use super::arguments::Address;
use super::driver::{CudaSlice, CudaStream, DevicePtr};

pub struct Buffer {
    bytes: CudaSlice<u8>,
    pub address: Address,
}

impl Buffer {
    pub fn zeros(stream: &Arc<CudaStream>, len: usize) -> Result<Self> {
        let bytes =
            stream.alloc_zeros(len.max(1)).with_context(|| format!("the GPU has no room for {} MB", len >> 20))?;
        let address = bytes.device_ptr(stream).0;
        Ok(Self { bytes, address })
    }

    pub fn holding<T: Pod>(stream: &Arc<CudaStream>, values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeros(stream, size_of_val(values))?;
        buffer.write(values)?;
        Ok(buffer)
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Queues a copy to the start of the buffer.
    pub fn write<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        let (stream, bytes) = (self.bytes.stream().clone(), bytemuck::cast_slice::<T, u8>(values));
        Ok(stream.memcpy_htod(bytes, &mut self.bytes.slice_mut(..bytes.len()))?)
    }

    /// Waits for the stream's work, then reads the first `len` floats.
    pub fn read(&self, len: usize) -> Result<Vec<f32>> {
        let (stream, mut values) = (self.bytes.stream(), vec![0.0f32; len]);
        stream.synchronize()?;
        stream.memcpy_dtoh(
            &self.bytes.slice(..size_of_val(values.as_slice())),
            bytemuck::cast_slice_mut::<_, u8>(&mut values),
        )?;
        stream.synchronize()?;
        Ok(values)
    }
}

/// Lays out many arrays in one buffer, since each allocation and copy is a call into the driver.
#[derive(Default)]
pub struct Arena {
    len: usize,
}

impl Arena {
    const ALIGNMENT: usize = 128;

    /// The byte offset of room for `len` values.
    pub fn reserve<T>(&mut self, len: usize) -> usize {
        let offset = self.len;
        self.len += (len * size_of::<T>()).next_multiple_of(Self::ALIGNMENT);
        offset
    }

    pub fn len(&self) -> usize {
        self.len
    }
}
