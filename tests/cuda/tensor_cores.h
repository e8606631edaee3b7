// bfloat16, asynchronous copies and warps' matrix products, for the host.
#pragma once

#include <bit>
#include <cstdint>
#include <deque>

#include "builtins.h"

struct __nv_bfloat16 {
    uint16_t bits;
};

inline float __bfloat162float(__nv_bfloat16 value) { return std::bit_cast<float>(uint32_t(value.bits) << 16); }

// To the nearest, and ties to even.
inline __nv_bfloat16 __float2bfloat16(float value) {
    const uint32_t bits = std::bit_cast<uint32_t>(value);
    return {uint16_t(isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

inline bool is_aligned(const void* pointer, size_t bytes) { return reinterpret_cast<uintptr_t>(pointer) % bytes == 0; }

// A copy spoils its target at once and arrives only when it is waited for: the worst that a GPU may do.
namespace copies {

struct Copy {
    void* to;
    const void* from;
    size_t bytes, group;
};

struct Queue {
    std::deque<Copy> pending;
    size_t committed;
};

inline Queue& own() {
    static Queue queues[threads::MAX_THREADS];
    return queues[threads::current - threads::all];
}

}  // namespace copies

inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
    require(is_aligned(to, bytes) && is_aligned(from, bytes), "an asynchronous copy must be aligned to its size");
    memset(to, 0xff, bytes);
    copies::own().pending.push_back({to, from, bytes, copies::own().committed});
}

inline void __pipeline_commit() { copies::own().committed++; }

inline void __pipeline_wait_prior(size_t newest_groups) {
    auto& [pending, committed] = copies::own();
    for (; !pending.empty() && pending.front().group + newest_groups < committed; pending.pop_front()) {
        memcpy(pending.front().to, pending.front().from, pending.front().bytes);
    }
}

// CUDA does not say which lane holds which value of a fragment. Here the first holds all.
namespace nvcuda::wmma {

constexpr int SIDE = 16;

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
enum layout_t { mem_row_major };

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
struct fragment {
    static_assert(M == SIDE && N == SIDE && K == SIDE);
    float values[SIDE * SIDE];
};

inline bool holds_fragments() { return threadIdx.x == 0; }

inline void require_matrix(const auto* first, unsigned pitch) {
    require(is_aligned(first, 32) && pitch * sizeof *first % 16 == 0, "a matrix must be aligned to 32 bytes, and its rows to 16");
}

inline void fill_fragment(auto& matrix, float value) {
    if (holds_fragments()) std::fill_n(matrix.values, SIDE * SIDE, value);
}

inline void load_shared_matrix(auto& matrix, const __nv_bfloat16* from, unsigned pitch) {
    if (!holds_fragments()) return;
    require_matrix(from, pitch);
    for (int i = 0; i < SIDE * SIDE; i++) matrix.values[i] = __bfloat162float(from[i / SIDE * pitch + i % SIDE]);
}

inline void store_matrix_sync(float* to, const auto& matrix, unsigned pitch, layout_t) {
    if (!holds_fragments()) return;
    require_matrix(to, pitch);
    for (int i = 0; i < SIDE * SIDE; i++) to[i / SIDE * pitch + i % SIDE] = matrix.values[i];
}

// It touches only fragments, so it can do without the sanitizer's cost.
__attribute__((no_sanitize("address", "alignment", "bounds"))) inline void multiply_add(
    float* sums, const float* left, const float* right, const float* start) {
    for (int row = 0; row < SIDE; row++) {
        float line[SIDE];
        for (int i = 0; i < SIDE; i++) line[i] = start[row * SIDE + i];
        for (int term = 0; term < SIDE; term++) {
            for (int i = 0; i < SIDE; i++) line[i] += left[row * SIDE + term] * right[term * SIDE + i];
        }
        for (int i = 0; i < SIDE; i++) sums[row * SIDE + i] = line[i];
    }
}

inline void mma_sync(auto& sums, const auto& left, const auto& right, const auto& start) {
    if (holds_fragments()) multiply_add(sums.values, left.values, right.values, start.values);
}

}  // namespace nvcuda::wmma
