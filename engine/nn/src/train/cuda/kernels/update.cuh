// The gradients of all convolutions' weights and their Adam steps, in one launch after the backward pass.
#pragma once

constexpr int UPDATE_WARPS = 8;
constexpr int TILE = BLOCK * BLOCK;

enum Tensor { KERNEL, EXPANSION, DEPTHWISE, BIAS };

// One tensor's work. A task is a tile of a kernel, a tap and channel of a depthwise layer that expands, two
// weights of one that does not, or a panel of a bias.
struct Work {
    Layer layer;
    int tensor, first_block, tasks;
    int warps_per_task;  // a power of two; several share a task whose sum is long
};

// In a tile's product, each lane has 4 samples of a quarter of the tile: QUAD input by QUAD output channels.
constexpr int QUAD = BLOCK / 2;

struct Quarter {
    int input, output, part;  // `part` numbers the 8 lanes that share the quarter

    __device__ Quarter() : input(threadIdx.x / 8 % 2 * QUAD), output(threadIdx.x / 16 * QUAD), part(threadIdx.x % 8) {}

    // Where in the tile this lane's pair of sums belongs.
    __device__ int element() const { return (input + part / 2) * BLOCK + output + part % 2 * 2; }
};

// Leaves in part i of a quarter its sums of elements 2 i and 2 i + 1. Each round, a lane gives away half of its values.
template <int HALF = QUAD * QUAD / 2>
__device__ inline float2 sum_over_parts(float (&values)[QUAD * QUAD]) {
    const bool upper = threadIdx.x & (HALF / 2);
#pragma unroll
    for (int i = 0; i < HALF; i++) {
        const float kept = upper ? values[HALF + i] : values[i], given = upper ? values[i] : values[HALF + i];
        values[i] = kept + __shfl_xor_sync(WHOLE_WARP, given, HALF / 2);
    }
    if constexpr (HALF > 2) {
        return sum_over_parts<HALF / 2>(values);
    } else {
        return {values[0], values[1]};
    }
}

// Leaves in lane i the warp's sums of elements 2 i and 2 i + 1.
template <int COUNT>
__device__ inline float2 sum_over_lanes(const float (&values)[COUNT]) {
    float2 own = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const float total = warp_sum(values[i]);
        if (threadIdx.x == i / 2) (i % 2 ? own.y : own.x) = total;
    }
    return own;
}

// Four samples of each of QUAD channels, with zeros past the last channel. `own` points at this thread's lane.
__device__ inline void load_quad(float4 (&values)[QUAD], const float* own, int channels_left) {
    const float4* first = reinterpret_cast<const float4*>(own - threadIdx.x) + Quarter().part;
#pragma unroll
    for (int i = 0; i < QUAD; i++) values[i] = i < channels_left ? __ldg(first + i * LANES / 4) : float4{};
}

// Calls visit(group, link) for every `parts`th link of the tap in all groups.
template <typename Visit>
__device__ inline void for_each_link(const Head& head, const Layer& layer, int tap, int part, int parts, Visit visit) {
    const int first = layer.by_tap.starts[tap], links = layer.by_tap.starts[tap + 1] - first;
#pragma unroll 2
    for (int index = part; index < links * head.groups; index += parts) {
        visit(index / links, __ldg(layer.by_tap.entries + first + index % links));
    }
}

__device__ inline float2 kernel_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    const int blocks = layer.input_blocks(), tap = task / blocks % layer.taps;
    const int input = task % blocks * BLOCK + Quarter().input, output = task / blocks / layer.taps * BLOCK + Quarter().output;
    float sums[QUAD * QUAD] = {};
    for_each_link(head, layer, tap, part, parts, [&](int group, int4 link) {
        float4 x[QUAD], dy[QUAD];
        load_quad(x, layer.x + layer.input(group, link.y, input), layer.inputs - input);
        load_quad(dy, layer.dy + layer.output(group, link.z, output), layer.outputs - output);
#pragma unroll
        for (int i = 0; i < QUAD * QUAD; i++) {
            const float4 a = x[i / QUAD], b = dy[i % QUAD];
            sums[i] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sums[i]))));
        }
    });
    return sum_over_parts(sums);
}

__device__ inline float2 expansion_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    const int channel = task % layer.inputs;
    float sums[MULTIPLIER] = {};
    for_each_link(head, layer, task / layer.inputs, part, parts, [&](int group, int4 link) {
        const float x = layer.x[layer.input(group, link.y, channel)];
        const float* dy = layer.dy + layer.output(group, link.z, channel * MULTIPLIER);
#pragma unroll
        for (int m = 0; m < MULTIPLIER; m++) sums[m] += x * dy[m * LANES];
    });
    return sum_over_lanes(sums);
}

__device__ inline float2 depthwise_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int tap = (2 * task + i) / layer.inputs, channel = (2 * task + i) % layer.inputs;
        if (tap == layer.taps) continue;
        for_each_link(head, layer, tap, part, parts, [&](int group, int4 link) {
            sums[i] += layer.x[layer.input(group, link.y, channel)] * layer.dy[layer.output(group, link.z, channel)];
        });
    }
    return sum_over_lanes(sums);
}

__device__ inline float2 bias_gradient(const Head& head, const Layer& layer, int task, int part, int parts) {
    float sums[BLOCK] = {};
    for (int row = part; row < head.groups * layer.output_positions; row += parts) {
        float dy[BLOCK];
        load_block(dy, layer.dy + layer.output(0, row, task * BLOCK), layer.outputs - task * BLOCK);
#pragma unroll
        for (int i = 0; i < BLOCK; i++) sums[i] += dy[i];
    }
    return sum_over_lanes(sums);
}

// The first of the two weights that this lane updates, or ABSENT.
__device__ inline int own_pair(const Work& work, int task) {
    const int element = 2 * threadIdx.x;
    if (work.tensor == KERNEL) return work.layer.weight + task * TILE + Quarter().element();
    if (work.tensor == EXPANSION) return element < MULTIPLIER ? work.layer.weight + task * MULTIPLIER + element : ABSENT;
    if (work.tensor == DEPTHWISE) return element == 0 ? work.layer.weight + 2 * task : ABSENT;
    return element < BLOCK ? work.layer.bias + task * BLOCK + element : ABSENT;
}

extern "C" __global__ void __launch_bounds__(UPDATE_WARPS* LANES, 3)
    update_weights(const Head head, const Work* __restrict__ works, const int* __restrict__ work_of_block) {
    __shared__ float2 partial[UPDATE_WARPS][LANES];
    const Work& work = works[work_of_block[blockIdx.x]];
    const int parts = work.warps_per_task, part = threadIdx.y % parts;
    const int task = ((blockIdx.x - work.first_block) * UPDATE_WARPS + threadIdx.y) / parts;

    // Adam's state comes from main memory, so it is asked for before the gradient is computed.
    const int at = task < work.tasks && part == 0 ? own_pair(work, task) : ABSENT;
    const auto pair = [&](float* values) -> float2& { return *reinterpret_cast<float2*>(values + at); };
    float2 weight = {}, first = {}, second = {}, gradient = {};
    if (at != ABSENT) weight = pair(head.weights), first = pair(head.first_moments), second = pair(head.second_moments);
    const Update update = backward_step(head).update.scaled(work.layer.rate);

    if (task < work.tasks) {
        gradient = work.tensor == KERNEL      ? kernel_gradient(head, work.layer, task, part, parts)
                   : work.tensor == EXPANSION ? expansion_gradient(head, work.layer, task, part, parts)
                   : work.tensor == DEPTHWISE ? depthwise_gradient(head, work.layer, task, part, parts)
                                              : bias_gradient(head, work.layer, task, part, parts);
    }
    if (parts > 1) {
        partial[threadIdx.y][threadIdx.x] = gradient;
        __syncthreads();
    }
    if (at == ABSENT) return;
    for (int other = 1; other < parts; other++) {
        gradient.x += partial[threadIdx.y + other][threadIdx.x].x;
        gradient.y += partial[threadIdx.y + other][threadIdx.x].y;
    }
    adam(head, update, gradient.x, weight.x, first.x, second.x);
    adam(head, update, gradient.y, weight.y, first.y, second.y);
    pair(head.weights) = weight, pair(head.first_moments) = first, pair(head.second_moments) = second;
}
