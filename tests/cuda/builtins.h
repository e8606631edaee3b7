// The part of CUDA C++ that the kernels use, for the host.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "threads.h"

#define __device__
#define __global__
#define __launch_bounds__(...)
// One block runs at a time.
#define __shared__ static

inline void require(bool holds, const char* rule) {
    if (!holds) fprintf(stderr, "CUDA emulator: %s\n", rule), abort();
}

// With CUDA's alignments, which the sanitizer checks.
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(16) int4 {
    int x, y, z, w;
};

using std::min;
using __half = _Float16;

inline float __half2float(__half value) { return value; }
inline float sinpif(float value) { return sin(M_PI * value); }

template <typename T>
T __ldg(const T* at) {
    return *at;
}

inline std::vector<float> launch_shared_memory;

inline float* dynamic_shared_memory() { return launch_shared_memory.data(); }

inline void __syncthreads() { threads::wait(threads::State::WAITS_FOR_BLOCK); }
inline void __syncwarp() { threads::wait(threads::State::WAITS_FOR_WARP); }

inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
    require(mask == 0xffffffff, "shuffles must be of whole warps");
    // A lane may offer its next value before another has taken this one.
    static float offers[2][threads::WARP];
    float* offered = offers[threads::current->shuffles++ % 2];
    offered[threadIdx.x] = value;
    __syncwarp();
    return offered[threadIdx.x ^ distance];
}
