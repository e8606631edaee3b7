// The layers without weights or windows: sums, ReLU, averages, concatenation and dropout.
#pragma once

constexpr int CHANNELS_PER_WARP = 4;

// Grid: blocks of input channels, positions, groups. Calls visit(channel, index in the input) for this warp's channels.
template <typename Visit>
__device__ inline void for_each_channel(const Layer& layer, Visit visit) {
    const int first = (blockIdx.x * blockDim.y + threadIdx.y) * CHANNELS_PER_WARP;
#pragma unroll
    for (int channel = first; channel < first + CHANNELS_PER_WARP; channel++) {
        if (channel < layer.inputs) visit(channel, layer.input(blockIdx.z, blockIdx.y, channel));
    }
}

extern "C" __global__ void elementwise_forward(const Head, const Layer layer) {
    for_each_channel(layer, [&](int, size_t at) {
        const float z = __ldg(layer.x + at) + (layer.skip ? __ldg(layer.skip + at) : 0.f);
        layer.y[at] = layer.rectifies && z < 0.f ? 0.f : z;
    });
}

extern "C" __global__ void elementwise_backward(const Head, const Layer layer) {
    for_each_channel(layer, [&](int, size_t at) {
        const float dz = !layer.rectifies || __ldg(layer.y + at) > 0.f ? __ldg(layer.dy + at) : 0.f;
        if (layer.dx) layer.store_dx(at, dz);
        if (layer.dskip) layer.store_dskip(at, dz);
    });
}

// Its grid has one position.
extern "C" __global__ void average_forward(const Head, const Layer layer) {
    for_each_channel(layer, [&](int channel, size_t) {
        float total = 0.f;
        for (int position = 0; position < layer.input_positions; position++) {
            total += __ldg(layer.x + layer.input(blockIdx.z, position, channel));
        }
        layer.y[layer.output(blockIdx.z, 0, channel)] = total / layer.input_positions;
    });
}

extern "C" __global__ void average_backward(const Head, const Layer layer) {
    for_each_channel(layer, [&](int channel, size_t at) {
        layer.store_dx(at, __ldg(layer.dy + layer.output(blockIdx.z, 0, channel)) / layer.input_positions);
    });
}

extern "C" __global__ void join_forward(const Head, const Layer layer) {
    for_each_channel(layer, [&](int channel, size_t at) {
        layer.y[layer.output(blockIdx.z, blockIdx.y, layer.first_channel + channel)] = __ldg(layer.x + at);
    });
}

extern "C" __global__ void join_backward(const Head, const Layer layer) {
    for_each_channel(layer, [&](int channel, size_t at) {
        layer.store_dx(at, __ldg(layer.dy + layer.output(blockIdx.z, blockIdx.y, layer.first_channel + channel)));
    });
}

// The same hash as in dropout.rs.
__device__ inline float dropout_factor(const Layer& layer, unsigned seed, int channel) {
    unsigned hash = seed ^ ((blockIdx.z * LANES + threadIdx.x) << 20 | channel);
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35;
    return (hash ^ hash >> 16) < layer.dropout_threshold ? 0.f : layer.dropout_gain;
}

extern "C" __global__ void dropout_forward(const Head head, const Layer layer) {
    const unsigned seed = forward_step(head).seed;
    for_each_channel(layer, [&](int channel, size_t at) {
        layer.y[at] = __ldg(layer.x + at) * (head.training ? dropout_factor(layer, seed, channel) : 1.f);
    });
}

extern "C" __global__ void dropout_backward(const Head head, const Layer layer) {
    const unsigned seed = backward_step(head).seed;
    for_each_channel(layer, [&](int channel, size_t at) {
        layer.store_dx(at, __ldg(layer.dy + at) * dropout_factor(layer, seed, channel));
    });
}
