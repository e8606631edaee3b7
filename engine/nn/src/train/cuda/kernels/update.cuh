// The gradients of all convolutions' weights and their Adam steps, in one launch after the backward pass.
#pragma once

constexpr int UPDATE_WARPS = 8;
constexpr int TILE = BLOCK * BLOCK;

enum Tensor { KERNEL, DEPTHWISE, BIAS };

// One tensor's work. A task is a tile of a kernel, a tap and channel of a depthwise layer, or a panel of a bias.
struct Work {
    Layer layer;
    int tensor, first_block, tasks;
    int warps_per_task;  // a power of two; several share a task whose sum is long
};

// Leaves in lane i the warp's sums of elements 2 i and 2 i + 1.
template <int HALF = TILE / 2>
__device__ inline float2 sum_over_lanes(float (&values)[TILE]) {
    const bool upper = threadIdx.x & (HALF / 2);
#pragma unroll
    for (int i = 0; i < HALF; i++) {
        const float kept = upper ? values[HALF + i] : values[i], given = upper ? values[i] : values[HALF + i];
        values[i] = kept + __shfl_xor_sync(WHOLE_WARP, given, HALF / 2);
    }
    if constexpr (HALF > 2) {
        return sum_over_lanes<HALF / 2>(values);
    } else {
        return {values[0], values[1]};
    }
}

// The same for a few elements.
template <int COUNT>
__device__ inline float2 sum_few_over_lanes(const float (&values)[COUNT]) {
    float2 own = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const float total = warp_sum(values[i]);
        if (threadIdx.x == i / 2) (i % 2 ? own.y : own.x) = total;
    }
    return own;
}

// A warp's part of the gradient of `count` weights from `first`.
struct Gradient {
    float2 pair;
    int first, count;
};

// Calls visit(group, link) for every `parts`th link of the tap in all groups.
template <typename Visit>
__device__ inline void for_each_link(const Head& head, const Layer& layer, int tap, int part, int parts, Visit visit) {
    const int first = layer.by_tap.starts[tap], links = layer.by_tap.starts[tap + 1] - first;
    for (int index = part; index < links * head.groups; index += parts) {
        visit(index / links, __ldg(layer.by_tap.entries + first + index % links));
    }
}

__device__ inline Gradient kernel_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    const int blocks = layer.input_blocks();
    const int input = task % blocks * BLOCK, tap = task / blocks % layer.taps, output = task / blocks / layer.taps * BLOCK;
    float sums[TILE] = {};
    for_each_link(head, layer, tap, part, parts, [&](int group, int4 link) {
        float x[BLOCK], dy[BLOCK];
        load_block(x, layer.x + layer.input(group, link.y, input), layer.inputs - input);
        load_block(dy, layer.dy + layer.output(group, link.z, output), layer.outputs - output);
#pragma unroll
        for (int i = 0; i < TILE; i++) sums[i] += x[i / BLOCK] * dy[i % BLOCK];
    });
    return {sum_over_lanes(sums), layer.weight + task * TILE, TILE};
}

__device__ inline Gradient depthwise_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    const int channel = task % layer.inputs;
    float sums[MULTIPLIER] = {};
    for_each_link(head, layer, task / layer.inputs, part, parts, [&](int group, int4 link) {
        const float x = layer.x[layer.input(group, link.y, channel)];
        const float* dy = layer.dy + layer.output(group, link.z, channel * MULTIPLIER);
#pragma unroll
        for (int m = 0; m < MULTIPLIER; m++) sums[m] += x * dy[m * LANES];
    });
    return {sum_few_over_lanes(sums), layer.weight + task * MULTIPLIER, MULTIPLIER};
}

__device__ inline Gradient bias_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    float sums[BLOCK] = {};
    for (int row = part; row < head.groups * layer.output_positions; row += parts) {
        float dy[BLOCK];
        load_block(dy, layer.dy + layer.output(0, row, task * BLOCK), layer.outputs - task * BLOCK);
#pragma unroll
        for (int i = 0; i < BLOCK; i++) sums[i] += dy[i];
    }
    return {sum_few_over_lanes(sums), layer.bias + task * BLOCK, BLOCK};
}

extern "C" __global__ void __launch_bounds__(UPDATE_WARPS* LANES, 2)
    update_weights(const Head head, const Work* __restrict__ works, const int* __restrict__ work_of_block) {
    __shared__ float2 partial[UPDATE_WARPS][LANES];
    const Work& work = works[work_of_block[blockIdx.x]];
    const int parts = work.warps_per_task, part = threadIdx.y % parts;
    const int task = ((blockIdx.x - work.first_block) * UPDATE_WARPS + threadIdx.y) / parts;
    Gradient gradient = {};
    if (task < work.tasks) {
        gradient = work.tensor == KERNEL      ? kernel_gradient(head, work.layer, task, part, parts)
                   : work.tensor == DEPTHWISE ? depthwise_gradient(head, work.layer, task, part, parts)
                                              : bias_gradient(head, work.layer, task, part, parts);
    }
    if (parts > 1) {
        partial[threadIdx.y][threadIdx.x] = gradient.pair;
        __syncthreads();
        if (part > 0) return;
        for (int other = 1; other < parts; other++) {
            gradient.pair.x += partial[threadIdx.y + other][threadIdx.x].x;
            gradient.pair.y += partial[threadIdx.y + other][threadIdx.x].y;
        }
    }
    // Lanes trade places so that a warp reads and writes whole cache lines.
    const Update update = backward_step(head).update.scaled(work.layer.rate);
#pragma unroll
    for (int element = threadIdx.x; element < TILE; element += LANES) {
        const float even = __shfl_sync(WHOLE_WARP, gradient.pair.x, element / 2);
        const float odd = __shfl_sync(WHOLE_WARP, gradient.pair.y, element / 2);
        if (element < gradient.count) adam(head, update, gradient.first + element, element % 2 ? odd : even);
    }
}
