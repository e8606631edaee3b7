//! A real GPU. No test runs this file without one, so it holds nothing but calls of the driver.

use std::sync::Arc;

use anyhow::{Context, Result};
use candle_core::cuda::cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use candle_core::cuda::cudarc::driver::{CudaContext, CudaModule, CudaStream, DevicePtr, PinnedHostSlice, result};
use candle_core::cuda::cudarc::nvrtc::Ptx;
use candle_core::{CudaStorage, DType};
use half::{bf16, f16};

use super::driver::{Address, CandleStream, Driver, Graph, Launch, Pinned, Stream, WARP};
use super::requirements;

const KERNELS: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

pub fn count() -> Result<usize> {
    let count = CudaContext::device_count().context("CUDA finds no GPU\nhint: `--device cpu` runs without one")?;
    Ok(count.try_into()?)
}

pub fn name(number: usize) -> Result<String> {
    Ok(result::device::get_name(result::device::get(number.try_into()?)?)?)
}

pub fn open(number: usize) -> Result<Box<dyn Driver>> {
    let context = CudaContext::new(number)?;
    let mut version = 0;
    // SAFETY: the driver writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    requirements::check(version.try_into()?, sys::CUDA_VERSION, context.compute_capability()?)?;
    // SAFETY: a training's buffers stay on its own stream.
    unsafe { context.disable_event_tracking() };
    // There may be more trainings than cores, so their threads must sleep while they wait.
    context.set_blocking_synchronize()?;
    Ok(Box::new(Nvidia { version, kernels: context.load_module(Ptx::from_src(KERNELS))?, context }))
}

struct Nvidia {
    version: i32,
    context: Arc<CudaContext>,
    kernels: Arc<CudaModule>,
}

impl Nvidia {
    fn wrap(&self, stream: Arc<CudaStream>) -> Arc<dyn Stream> {
        Arc::new(NvidiaStream { stream, kernels: self.kernels.clone() })
    }
}

impl Driver for Nvidia {
    fn version(&self) -> String {
        format!("driver {}, toolkit {}", self.version, sys::CUDA_VERSION)
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(self.context.mem_get_info()?.0)
    }

    fn stream(&self) -> Result<Arc<dyn Stream>> {
        Ok(self.wrap(self.context.new_stream()?))
    }

    fn candle_stream(&self) -> Result<CandleStream> {
        let device = candle_core::Device::new_cuda_with_stream(self.context.ordinal())?;
        // SAFETY: the device has one stream. Other streams only read its tensors, after waiting for it.
        unsafe { device.as_cuda_device()?.disable_event_tracking() };
        let stream = self.wrap(device.as_cuda_device()?.cuda_stream());
        Ok(CandleStream { device, stream })
    }

    fn pinned(&self, len: usize) -> Result<Box<dyn Pinned>> {
        // SAFETY: the values are set before they are read. Without flags the memory is cached, and so quick to read.
        unsafe {
            let mut memory = self.context.alloc_pinned_with_flags::<bf16>(len, 0)?;
            memory.as_mut_ptr()?.write_bytes(0, len);
            Ok(Box::new(memory))
        }
    }
}

impl Pinned for PinnedHostSlice<bf16> {
    fn values(&mut self) -> Result<&mut [bf16]> {
        self.context().bind_to_thread()?;
        Ok(self.as_mut_slice()?)
    }
}

struct NvidiaStream {
    stream: Arc<CudaStream>,
    kernels: Arc<CudaModule>,
}

impl NvidiaStream {
    /// The stream, with its GPU made the current one of this thread.
    fn current(&self) -> Result<sys::CUstream> {
        self.stream.context().bind_to_thread()?;
        Ok(self.stream.cu_stream())
    }
}

impl Stream for NvidiaStream {
    fn allocate(&self, len: usize) -> Result<(Address, Box<dyn Send + Sync>)> {
        let bytes = self.stream.alloc_zeros::<u8>(len)?;
        let address = bytes.device_ptr(&self.stream).0;
        Ok((address, Box::new(bytes)))
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `to`, and the driver has taken pageable bytes by the time that it returns.
        Ok(unsafe { result::memcpy_htod_async(to, bytes, self.current()?) }?)
    }

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        // A copy to pageable memory would wait inside the driver, and hold up other threads' calls.
        self.stream.synchronize()?;
        // SAFETY: the caller vouches for `from`, and `bytes` is borrowed until the copy is done.
        unsafe { result::memcpy_dtoh_async(bytes, from, self.current()?) }?;
        Ok(self.stream.synchronize()?)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (stream, function) = (self.current()?, self.kernels.load_function(launch.kernel)?.cu_function());
        let (grid, block) = (launch.grid.into(), (WARP as u32, launch.warps, 1));
        let mut arguments = launch.argument_pointers();
        // SAFETY: the caller vouches for the arguments.
        Ok(unsafe { result::launch_kernel(function, grid, block, launch.shared_bytes, stream, &mut arguments) }?)
    }

    unsafe fn record(&self, launches: Vec<Launch>) -> Result<Graph> {
        // The driver loads a kernel when it is first asked for, which must not happen during the recording.
        self.current()?;
        launches.iter().try_for_each(|launch| self.kernels.load_function(launch.kernel).map(drop))?;
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        // SAFETY: the caller vouches for the arguments.
        let recorded = launches.iter().try_for_each(|launch| unsafe { self.launch(launch) });
        // The graph allocates nothing, so this flag, of which the driver's binding needs one, has no effect.
        let graph = self.stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        recorded?;
        let graph = graph?.context("CUDA recorded no graph")?;
        Ok(Box::new(move || Ok(graph.launch()?)))
    }
}

/// Where the values of `storage` start.
pub fn address_of(storage: &CudaStorage, dtype: DType) -> candle_core::Result<Address> {
    let stream = storage.device.cuda_stream();
    Ok(match dtype {
        DType::F16 => storage.as_cuda_slice::<f16>()?.device_ptr(&stream).0,
        DType::BF16 => storage.as_cuda_slice::<bf16>()?.device_ptr(&stream).0,
        _ => storage.as_cuda_slice::<f32>()?.device_ptr(&stream).0,
    })
}
