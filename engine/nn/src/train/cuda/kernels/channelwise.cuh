// Batch norm, a skip connection and PReLU or ReLU in one layer. Each block has one channel.
#pragma once

// z = scale x + shift + skip, and y = z, or slope z where z is not positive.
struct Transform {
    float scale = 1.f, shift = 0.f, slope;

    __device__ Transform(const Head& head, const Layer& layer, float2 statistics) {
        slope = layer.slope == ABSENT ? (layer.rectifies ? 0.f : 1.f) : head.weights[layer.slope + blockIdx.x];
        if (layer.weight == ABSENT) return;
        scale = head.weights[layer.weight + blockIdx.x] * statistics.y;
        shift = head.weights[layer.bias + blockIdx.x] - scale * statistics.x;
    }

    __device__ float before_activation(const Layer& layer, size_t at) const {
        return fmaf(scale, __ldg(layer.x + at), shift) + (layer.skip ? __ldg(layer.skip + at) : 0.f);
    }
};

// Calls visit(index in the maps, whether the lane holds a sample) for this thread's share of the channel.
template <typename Visit>
__device__ inline void for_each_row(const Head& head, const Layer& layer, int samples, Visit visit) {
#pragma unroll 4
    for (int row = threadIdx.y; row < head.groups * layer.input_positions; row += blockDim.y) {
        visit(layer.input(0, row, blockIdx.x), row / layer.input_positions * LANES + threadIdx.x < samples);
    }
}

__device__ inline bool is_first_thread() { return threadIdx.x == 0 && threadIdx.y == 0; }

__device__ inline float2 batch_moments(const Head& head, const Layer& layer, int samples) {
    const float count = samples * layer.input_positions;
    float total = 0.f, squares = 0.f;
    for_each_row(head, layer, samples, [&](size_t at, bool real) { total += real ? __ldg(layer.x + at) : 0.f; });
    const float mean = block_sum(total) / count;
    for_each_row(head, layer, samples, [&](size_t at, bool real) {
        const float centred = real ? __ldg(layer.x + at) - mean : 0.f;
        squares += centred * centred;
    });
    const float variance = block_sum(squares) / count;
    if (is_first_thread()) {
        float &running_mean = head.weights[layer.running_mean + blockIdx.x];
        float &running_variance = head.weights[layer.running_variance + blockIdx.x];
        running_mean += head.norm_momentum * (mean - running_mean);
        running_variance += head.norm_momentum * (variance * (count / (count - 1.f)) - running_variance);
    }
    return {mean, variance};
}

extern "C" __global__ void channelwise_forward(const Head head, const Layer layer) {
    const int samples = forward_step(head).samples;
    float2 statistics = {0.f, 1.f};
    if (layer.weight != ABSENT) {
        const float* own = head.weights + blockIdx.x;
        statistics = head.training ? batch_moments(head, layer, samples)
                                   : float2{own[layer.running_mean], own[layer.running_variance]};
        statistics.y = 1.f / sqrtf(statistics.y + layer.epsilon);
    }
    if (is_first_thread()) layer.statistics[blockIdx.x] = statistics;
    const Transform transform(head, layer, statistics);
    for_each_row(head, layer, samples, [&](size_t at, bool) {
        const float z = transform.before_activation(layer, at);
        layer.y[at] = z > 0.f ? z : transform.slope * z;
    });
}

// Also updates the layer's own weights, which nothing else reads.
extern "C" __global__ void channelwise_backward(const Head head, const Layer layer) {
    const Step step = backward_step(head);
    const float2 statistics = layer.statistics[blockIdx.x];
    const Transform transform(head, layer, statistics);
    const auto normalised = [&](size_t at) { return (__ldg(layer.x + at) - statistics.x) * statistics.y; };
    const auto dz = [&](size_t at) {
        return __ldg(layer.dy + at) * (transform.before_activation(layer, at) > 0.f ? 1.f : transform.slope);
    };
    float of_bias = 0.f, of_weight = 0.f, of_slope = 0.f, residue = 0.f;
    for_each_row(head, layer, step.samples, [&](size_t at, bool real) {
        residue += real ? normalised(at) : 0.f;
        of_bias += dz(at);
        of_weight += dz(at) * normalised(at);
        of_slope += __ldg(layer.dy + at) * fminf(transform.before_activation(layer, at), 0.f);
    });
    of_bias = block_sum(of_bias);
    of_weight = block_sum(of_weight);
    of_slope = block_sum(of_slope);

    const float share = layer.weight == ABSENT ? 0.f : 1.f / (step.samples * layer.input_positions);
    // The mean is rounded, so the normalised values sum to `residue`, not to zero. `dx` must not inherit that.
    const float offset = of_bias - share * of_weight * block_sum(residue);
    for_each_row(head, layer, step.samples, [&](size_t at, bool real) {
        const float gradient = dz(at);
        const float dx = transform.scale * (gradient - share * (offset + of_weight * normalised(at)));
        if (layer.dskip) layer.store_dskip(at, gradient);
        if (layer.dx) layer.store_dx(at, real ? dx : 0.f);
    });
    if (threadIdx.y == 0 && threadIdx.x < 3) {
        const int tensor = threadIdx.x == 0 ? layer.bias : threadIdx.x == 1 ? layer.weight : layer.slope;
        const float gradient = threadIdx.x == 0 ? of_bias : threadIdx.x == 1 ? of_weight : of_slope;
        if (tensor == ABSENT) return;
        const int at = tensor + blockIdx.x;
        adam(head, step.update.scaled(layer.rate), gradient, head.weights[at], head.first_moments[at], head.second_moments[at]);
    }
}
