// Layers that slide a window: their outputs, and the gradients of their inputs.
#pragma once

// Grid: blocks of channels, positions, groups. The warps share out the tiles of the kernel, then add up their sums.
template <bool BACKWARD>
__device__ inline void convolve(const Head& head, const Layer& layer) {
    float* partial = dynamic_shared_memory();  // [warp, BLOCK, LANES]
    const int own = blockIdx.x, position = blockIdx.y, group = blockIdx.z;
    const Links links = BACKWARD ? layer.by_input : layer.by_output;
    const int others = BACKWARD ? layer.panels() : layer.input_blocks();
    const int first_link = links.starts[position], tiles = (links.starts[position + 1] - first_link) * others;
    float sums[BLOCK] = {};
#pragma unroll 2
    for (int index = threadIdx.y; index < tiles; index += blockDim.y) {
        const int4 link = __ldg(links.entries + first_link + index / others);
        const int other = index % others;
        float values[BLOCK];
        if (BACKWARD) {
            load_block(values, layer.dy + layer.output(group, link.z, other * BLOCK), layer.outputs - other * BLOCK);
        } else {
            load_block(values, layer.x + layer.input(group, link.y, other * BLOCK), layer.inputs - other * BLOCK);
        }
        const int at = BACKWARD ? layer.tile(other, link.x, own) : layer.tile(own, link.x, other);
        const float4* tile = reinterpret_cast<const float4*>(head.weights + at);
#pragma unroll
        for (int input = 0; input < BLOCK; input++) {
            const float4 low = __ldg(tile + 2 * input), high = __ldg(tile + 2 * input + 1);
            const float row[BLOCK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
            for (int output = 0; output < BLOCK; output++) {
                sums[BACKWARD ? input : output] += row[output] * values[BACKWARD ? output : input];
            }
        }
    }
#pragma unroll
    for (int i = 0; i < BLOCK; i++) partial[(threadIdx.y * BLOCK + i) * LANES + threadIdx.x] = sums[i];
    __syncthreads();
    const int channels = BACKWARD ? layer.inputs : layer.outputs;
    for (int i = threadIdx.y; i < BLOCK && own * BLOCK + i < channels; i += blockDim.y) {
        const int channel = own * BLOCK + i;
        float total = BACKWARD || layer.bias == ABSENT ? 0.f : head.weights[layer.bias + channel];
        for (int warp = 0; warp < blockDim.y; warp++) total += partial[(warp * BLOCK + i) * LANES + threadIdx.x];
        if (BACKWARD) {
            layer.store_dx(layer.input(group, position, channel), total);
        } else {
            layer.y[layer.output(group, position, channel)] = total;
        }
    }
}

extern "C" __global__ void __launch_bounds__(MAX_WARPS* LANES) conv_forward(const Head head, const Layer layer) {
    convolve<false>(head, layer);
}

extern "C" __global__ void __launch_bounds__(MAX_WARPS* LANES) conv_backward(const Head head, const Layer layer) {
    convolve<true>(head, layer);
}

// In the kernels below, each warp has one input channel at one position of one group.
struct Place {
    int channel, position, group, first_link, end_link;

    __device__ Place(const Links& links)
        : channel(blockIdx.x * blockDim.y + threadIdx.y),
          position(blockIdx.y),
          group(blockIdx.z),
          first_link(links.starts[position]),
          end_link(links.starts[position + 1]) {}
};

// Each input channel makes M output channels.
template <int M>
__device__ inline const float* depthwise_weights(const Head& head, const Layer& layer, int tap, int channel) {
    return head.weights + layer.weight + (tap * layer.inputs + channel) * M;
}

template <int M>
__device__ inline void slide_forward(const Head& head, const Layer& layer) {
    const Place at(layer.by_output);
    if (at.channel >= layer.inputs) return;
    float sums[M] = {};
#pragma unroll 4
    for (int index = at.first_link; index < at.end_link; index++) {
        const int4 link = __ldg(layer.by_output.entries + index);
        const float x = layer.x[layer.input(at.group, link.y, at.channel)];
        const float* weights = depthwise_weights<M>(head, layer, link.x, at.channel);
#pragma unroll
        for (int m = 0; m < M; m++) sums[m] += weights[m] * x;
    }
#pragma unroll
    for (int m = 0; m < M; m++) layer.y[layer.output(at.group, at.position, at.channel * M + m)] = sums[m];
}

template <int M>
__device__ inline void slide_backward(const Head& head, const Layer& layer) {
    const Place at(layer.by_input);
    if (at.channel >= layer.inputs) return;
    float sum = 0.f;
#pragma unroll 4
    for (int index = at.first_link; index < at.end_link; index++) {
        const int4 link = __ldg(layer.by_input.entries + index);
        const float* dy = layer.dy + layer.output(at.group, link.z, at.channel * M);
        const float* weights = depthwise_weights<M>(head, layer, link.x, at.channel);
#pragma unroll
        for (int m = 0; m < M; m++) sum += weights[m] * dy[m * LANES];
    }
    layer.store_dx(layer.input(at.group, at.position, at.channel), sum);
}

extern "C" __global__ void depthwise_forward(const Head head, const Layer layer) { slide_forward<1>(head, layer); }
extern "C" __global__ void depthwise_backward(const Head head, const Layer layer) { slide_backward<1>(head, layer); }
extern "C" __global__ void expansion_forward(const Head head, const Layer layer) { slide_forward<MULTIPLIER>(head, layer); }
extern "C" __global__ void expansion_backward(const Head head, const Layer layer) { slide_backward<MULTIPLIER>(head, layer); }

// Taps on padding keep the zeros that the map was made with.
extern "C" __global__ void gather_patches(const Head, const Layer layer) {
    const Place at(layer.by_output);
    if (at.channel >= layer.inputs) return;
#pragma unroll 4
    for (int index = at.first_link; index < at.end_link; index++) {
        const int4 link = __ldg(layer.by_output.entries + index);
        layer.y[layer.output(at.group, at.position, link.x * layer.inputs + at.channel)] =
            __ldg(layer.x + layer.input(at.group, link.y, at.channel));
    }
}

extern "C" __global__ void pool_forward(const Head, const Layer layer) {
    const Place at(layer.by_output);
    if (at.channel >= layer.inputs) return;
    float largest = -INFINITY;
#pragma unroll 4
    for (int index = at.first_link; index < at.end_link; index++) {
        largest = fmaxf(largest, layer.x[layer.input(at.group, layer.by_output.entries[index].y, at.channel)]);
    }
    layer.y[layer.output(at.group, at.position, at.channel)] = largest;
}

// A window's gradient goes to its first input that equals the maximum.
extern "C" __global__ void pool_backward(const Head, const Layer layer) {
    const Place at(layer.by_input);
    if (at.channel >= layer.inputs) return;
    const auto x = [&](int position) { return __ldg(layer.x + layer.input(at.group, position, at.channel)); };
    const float own = x(at.position);
    float sum = 0.f;
    for (int index = at.first_link; index < at.end_link; index++) {
        const int window = __ldg(layer.by_input.entries + index).z;
        const size_t output = layer.output(at.group, window, at.channel);
        bool wins = own == layer.y[output];
        const int4* earlier = layer.by_output.entries + layer.by_output.starts[window];
        for (; earlier->y != at.position; earlier++) wins &= x(earlier->y) != own;
        if (wins) sum += layer.dy[output];
    }
    layer.store_dx(layer.input(at.group, at.position, at.channel), sum);
}
