// All kernels, as one module. nvcc compiles it for GPUs, and tests/cuda/emulator.cpp includes it for the host.

// The emulator has its own versions of these.
#ifdef __CUDACC__
#include <cuda_fp16.h>

// The shared memory whose size the launch gives.
__device__ inline float* dynamic_shared_memory() {
    extern __shared__ float memory[];
    return memory;
}
#endif

#include "../train/cuda/kernels/all.cuh"
