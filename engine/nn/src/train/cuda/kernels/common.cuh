// The arguments of the kernels, mirrored in arguments.rs, and the pieces that they share.
#pragma once

constexpr int LANES = 32;
constexpr int BLOCK = 8;       // a kernel is stored in tiles of BLOCK input by BLOCK output channels
constexpr int MULTIPLIER = 6;  // of the depthwise layers that expand
constexpr int MAX_WARPS = 16;
constexpr int ABSENT = -1;
constexpr unsigned WHOLE_WARP = 0xffffffff;

struct Update {
    float l2, keep, rate, epsilon;

    __device__ Update scaled(float share) const { return {l2, 1.f - share * (1.f - keep), share * rate, epsilon}; }
};

struct Step {
    Update update;
    int samples;
    unsigned seed;
};

// What all the launches of one graph have in common.
struct Head {
    float *weights, *first_moments, *second_moments;
    const Step* steps;
    const __half* const* features;  // [step, lane of all groups]
    const float* labels;  // [step, lane of all groups, place in the label]; NaN in a gap or a spare lane
    int* next_step;         // the forward pass ends by raising it, so a replayed graph moves on by itself
    float* results;         // a loss for each step, or the outputs for each sample
    int groups, training, targets, loss;
    float huber_delta, geodesic, output_scale, beta1, beta2, norm_momentum, smoothing;
    int unused;
};

// Entries starts[key] up to starts[key + 1] are the links of one position or tap.
struct Links {
    const int* starts;
    const int4* entries;  // tap, input position, output position
};

// Tensors are offsets into Head::weights, or ABSENT.
struct Layer {
    float *x, *y, *dx, *dy, *skip, *dskip;
    float2* statistics;  // each channel's mean and inverse deviation
    Links by_output, by_input, by_tap;
    int inputs, outputs, input_positions, output_positions, taps, adds_to_dx;
    int weight, bias, running_mean, running_variance, slope;
    float epsilon, rate;
    int adds_to_dskip, rectifies, first_channel;
    unsigned dropout_threshold;
    float dropout_gain;

    __device__ size_t input(int group, int position, int channel) const {
        return (size_t(group * input_positions + position) * inputs + channel) * LANES + threadIdx.x;
    }
    __device__ size_t output(int group, int position, int channel) const {
        return (size_t(group * output_positions + position) * outputs + channel) * LANES + threadIdx.x;
    }
    __device__ int input_blocks() const { return (inputs + BLOCK - 1) / BLOCK; }
    __device__ int panels() const { return (outputs + BLOCK - 1) / BLOCK; }
    __device__ int tile(int panel, int tap, int block) const {
        return weight + ((panel * taps + tap) * input_blocks() + block) * BLOCK * BLOCK;
    }
    __device__ void store_dx(size_t at, float value) const { dx[at] = adds_to_dx ? dx[at] + value : value; }
    __device__ void store_dskip(size_t at, float value) const { dskip[at] = adds_to_dskip ? dskip[at] + value : value; }
};

__device__ inline const Step& forward_step(const Head& head) { return head.steps[*head.next_step]; }
__device__ inline const Step& backward_step(const Head& head) { return head.steps[*head.next_step - 1]; }

__device__ inline float warp_sum(float value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

// Every thread of the block gets the sum.
__device__ inline float block_sum(float value) {
    __shared__ float of_warp[MAX_WARPS];
    value = warp_sum(value);
    if (blockDim.y == 1) return value;
    __syncthreads();
    if (threadIdx.x == 0) of_warp[threadIdx.y] = value;
    __syncthreads();
    return warp_sum(threadIdx.x < blockDim.y ? of_warp[threadIdx.x] : 0.f);
}

// The BLOCK channels from `first` at one position, with zeros past the last channel.
__device__ inline void load_block(float (&values)[BLOCK], const float* first, int channels_left) {
#pragma unroll
    for (int i = 0; i < BLOCK; i++) values[i] = i < channels_left ? __ldg(first + i * LANES) : 0.f;
}

__device__ inline void adam(const Head& head, const Update& update, float gradient, float& weight, float& first, float& second) {
    gradient += update.l2 * weight;
    first = head.beta1 * first + (1.f - head.beta1) * gradient;
    second = head.beta2 * second + (1.f - head.beta2) * gradient * gradient;
    weight = update.keep * weight - update.rate * first / (sqrtf(second) + update.epsilon);
}
