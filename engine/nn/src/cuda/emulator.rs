//! The tests' GPU: the kernels compiled for the host, in a library that tests/cuda/with-emulator builds.
//!
//! Its memory is the host's, and all work is done by the time that it has been queued.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use anyhow::{Context, Result, bail};
use half::bf16;
use libloading::Library;

use super::driver::{Address, CandleStream, Driver, Graph, Launch, Pinned, Stream};

/// The environment variable that names the library.
pub const LIBRARY: &str = "ENGINE_CUDA_EMULATOR";
const MEMORY: usize = 1 << 30;

/// `emulate` in tests/cuda/emulator.cpp.
type Emulate = unsafe extern "C" fn(
    kernel: *const c_char,
    grid: *const [u32; 3],
    warps: u32,
    shared_bytes: u32,
    arguments: *const *mut c_void,
    sizes: *const usize,
    count: usize,
) -> *const c_char;

#[derive(Clone)]
pub struct Emulator {
    path: String,
    emulate: Emulate,
    _library: Arc<Library>,
}

impl Emulator {
    pub fn open(path: &OsStr) -> Result<Self> {
        // SAFETY: the variable names the emulator, whose one function has this type and lives as long as the library.
        unsafe {
            let library = Library::new(path).with_context(|| format!("{LIBRARY} names no library"))?;
            Ok(Self {
                path: path.display().to_string(),
                emulate: *library.get("emulate")?,
                _library: Arc::new(library),
            })
        }
    }
}

impl Driver for Emulator {
    fn version(&self) -> String {
        self.path.clone()
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(MEMORY)
    }

    fn stream(&self) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(self.clone()))
    }

    fn candle_stream(&self) -> Result<CandleStream> {
        Ok(CandleStream { device: candle_core::Device::Cpu, stream: self.stream()? })
    }

    fn pinned(&self, len: usize) -> Result<Box<dyn Pinned>> {
        Ok(Box::new(vec![bf16::ZERO; len]))
    }
}

impl Pinned for Vec<bf16> {
    fn values(&mut self) -> Result<&mut [bf16]> {
        Ok(self)
    }
}

impl Stream for Emulator {
    fn allocate(&self, len: usize) -> Result<(Address, Box<dyn Send + Sync>)> {
        // Aligned for the kernels' widest loads.
        let mut memory = vec![0u128; len.div_ceil(size_of::<u128>())];
        Ok((memory.as_mut_ptr().expose_provenance() as Address, Box::new(memory)))
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `to`.
        unsafe { ptr::copy(bytes.as_ptr(), ptr::with_exposed_provenance_mut(to as usize), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for `from`.
        bytes.copy_from_slice(unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(from as usize), bytes.len())
        });
        Ok(())
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let Launch { kernel, grid, warps, shared_bytes, arguments } = launch;
        let (name, pointers) = (CString::new(*kernel)?, launch.argument_pointers());
        let sizes: Vec<_> = arguments.iter().map(Vec::len).collect();
        // SAFETY: the caller vouches for the arguments, and a refusal is a string constant.
        unsafe {
            let refusal = (self.emulate)(
                name.as_ptr(),
                grid,
                *warps,
                *shared_bytes,
                pointers.as_ptr(),
                sizes.as_ptr(),
                sizes.len(),
            );
            if !refusal.is_null() {
                bail!("the kernel `{kernel}` failed: {}", CStr::from_ptr(refusal).to_string_lossy());
            }
        }
        Ok(())
    }

    unsafe fn record(&self, launches: Vec<Launch>) -> Result<Graph> {
        let stream = self.clone();
        // SAFETY: the caller vouches for the arguments.
        Ok(Box::new(move || launches.iter().try_for_each(|launch| unsafe { stream.launch(launch) })))
    }
}
