// The layers with little arithmetic for each value, in which a thread computes one output.
#pragma once

// Calls compute(window, channel, index) for this thread's output.
template <typename Compute>
__device__ inline void for_own_output(const Slide& slide, Compute compute) {
    const unsigned at = (blockIdx.x * blockDim.y + threadIdx.y) * 32 + threadIdx.x, outputs = slide.outputs;
    if (at < slide.rows() * outputs) slide.y[at] = compute(Corner::of(slide, at / outputs), at % outputs, at);
}

// Calls visit(tap, its channels) for the taps that are not on padding.
template <typename Visit>
__device__ inline void for_each_tap(const Slide& slide, const Corner& window, Visit visit) {
    for (int down = 0; down < slide.kernel_height; down++) {
        for (int across = 0; across < slide.kernel_width; across++) {
            if (window.is_on_map(slide, down, across)) visit(down * slide.kernel_width + across, window.at(slide, down, across, 0));
        }
    }
}

// Any convolution, such as a depthwise one. Weights are [tap, input of the group, output].
extern "C" __global__ void convolve_directly(const Slide slide, const Filter filter) {
    for_own_output(slide, [&](Corner window, int channel, unsigned at) {
        const int inputs = slide.inputs / slide.groups, first = channel / (slide.outputs / slide.groups) * inputs;
        float sum = filter.residual ? __bfloat162float(filter.residual[at]) : 0.f;
        for_each_tap(slide, window, [&](int tap, const bf16* x) {
            for (int input = 0; input < inputs; input++) {
                const bf16 weight = filter.weights[size_t(tap * inputs + input) * slide.outputs + channel];
                sum += __bfloat162float(x[first + input]) * __bfloat162float(weight);
            }
        });
        return filter.finish(sum, channel);
    });
}

extern "C" __global__ void max_pool(const Slide slide) {
    for_own_output(slide, [&](Corner window, int channel, unsigned) {
        float largest = -INFINITY;
        for_each_tap(slide, window, [&](int, const bf16* x) { largest = fmaxf(largest, __bfloat162float(x[channel])); });
        return __float2bfloat16(largest);
    });
}

extern "C" __global__ void average_pool(const Slide slide, const int counts_padding) {
    for_own_output(slide, [&](Corner window, int channel, unsigned) {
        float sum = 0.f, count = 0.f;
        for_each_tap(slide, window, [&](int, const bf16* x) { sum += __bfloat162float(x[channel]), count++; });
        return __float2bfloat16(sum / (counts_padding ? slide.kernel_height * slide.kernel_width : count));
    });
}
