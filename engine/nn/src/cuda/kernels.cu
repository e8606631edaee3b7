// All kernels, as one module. nvcc compiles it for GPUs, and tests/cuda/emulator.cpp includes it for the host.

// The emulator has its own versions of these.
#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <type_traits>

// The shared memory whose size the launch gives.
__device__ inline float* dynamic_shared_memory() {
    extern __shared__ float memory[];
    return memory;
}

// `load_matrix_sync` from shared memory. For bfloat16, nvcc forgets where the pointer leads and loads value by value.
template <typename Use>
__device__ inline void load_shared_matrix(nvcuda::wmma::fragment<Use, 16, 16, 16, __nv_bfloat16, nvcuda::wmma::row_major>& matrix,
                                          const __nv_bfloat16* from, unsigned pitch) {
    unsigned* to = reinterpret_cast<unsigned*>(matrix.x);
    const unsigned address = __cvta_generic_to_shared(from);
#define LOAD(operand)                                                                                 \
    asm volatile("wmma.load." operand ".sync.aligned.row.m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address), "r"(pitch) : "memory")
    if constexpr (std::is_same_v<Use, nvcuda::wmma::matrix_a>) {
        LOAD("a");
    } else {
        LOAD("b");
    }
#undef LOAD
}
#endif

#include "../infer/cuda/kernels/all.cuh"
#include "../train/cuda/kernels/all.cuh"
