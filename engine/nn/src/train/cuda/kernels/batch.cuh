// The two ends of a pass: features in, and the loss or the outputs out.
#pragma once

enum Targets { ANGLES, NUMBERS, CLASSES };
enum Loss { MAE, MSE, HUBER };

constexpr int LOAD_SPAN = 128;

// Grid: spans of LOAD_SPAN elements, groups. Turns each sample's 16-bit map into the first layer's input.
extern "C" __global__ void load_features(const Head head, const Layer layer) {
    __shared__ float turned[LANES][LOAD_SPAN + 1];
    const int elements = layer.input_positions * layer.inputs, first = blockIdx.x * LOAD_SPAN, group = blockIdx.y;
    const __half* const* samples = head.features + (*head.next_step * head.groups + group) * LANES;
#pragma unroll 4
    for (int sample = threadIdx.y; sample < LANES; sample += blockDim.y) {
        const __half* features = samples[sample] + first;
#pragma unroll
        for (int i = threadIdx.x; i < LOAD_SPAN; i += LANES) {
            if (first + i < elements) turned[sample][i] = __half2float(__ldg(features + i));
        }
    }
    __syncthreads();
    for (int i = threadIdx.y; i < LOAD_SPAN && first + i < elements; i += blockDim.y) {
        layer.x[layer.input(group, 0, first + i)] = turned[threadIdx.x][i];
    }
}

__device__ inline float2 loss_and_slope(const Head& head, float error) {
    if (head.loss == MAE) return {fabsf(error), copysignf(1.f, error)};
    if (head.loss == MSE) return {error * error, 2.f * error};
    const float slope = fminf(fmaxf(error, -head.huber_delta), head.huber_delta);
    return {slope * (error - 0.5f * slope), slope};
}

// One sample's outputs, and the loss' slopes along them. The losses below follow `Criterion` in engine/task.
struct Outputs {
    const float* y;
    float* dy;
    int count;
    float scale, weight;

    __device__ float operator[](int output) const { return scale * y[output * LANES]; }
    __device__ void set_slope(int output, float slope) const { dy[output * LANES] = scale * weight * slope; }
};

__device__ inline float of_numbers(const Head& head, const Outputs& outputs, const float* label) {
    float total = 0.f;
    for (int i = 0; i < outputs.count; i++) {
        const float2 own = isnan(label[i]) ? float2{} : loss_and_slope(head, outputs[i] - label[i]);
        outputs.set_slope(i, own.y);
        total += own.x;
    }
    return total;
}

__device__ inline float of_angles(const Head& head, const Outputs& outputs, const float* label) {
    float errors[3];
    for (int i = 0; i < 3; i++) {
        const float error = outputs[i] - label[i];
        errors[i] = fabsf(error) > 180.f ? error - copysignf(360.f, error) : error;
    }
    const float coupling = sinpif(label[0] / 180.f), share = 3.f * head.geodesic;
    const float halves[3] = {errors[0], errors[1] - coupling * errors[2], errors[2] - coupling * errors[1]};
    const float distance = sqrtf(1.f + fmaxf(errors[0] * halves[0] + errors[1] * halves[1] + errors[2] * halves[2], 0.f));
    const bool is_whole = !isnan(label[0] + label[1] + label[2]);
    float total = is_whole ? share * (distance - 1.f) : 0.f;
    for (int i = 0; i < 3; i++) {
        const float2 own = isnan(label[i]) ? float2{} : loss_and_slope(head, errors[i]);
        outputs.set_slope(i, own.y + (is_whole ? share * halves[i] / distance : 0.f));
        total += own.x;
    }
    return total;
}

__device__ inline float of_classes(const Head& head, const Outputs& outputs, float label) {
    float largest = outputs[0], sum = 0.f, total = 0.f;
    for (int i = 1; i < outputs.count; i++) largest = fmaxf(largest, outputs[i]);
    for (int i = 0; i < outputs.count; i++) sum += expf(outputs[i] - largest);
    for (int i = 0; i < outputs.count; i++) {
        const float logarithm = outputs[i] - largest - logf(sum);
        const float wanted = head.smoothing / outputs.count + (i == label ? 1.f - head.smoothing : 0.f);
        outputs.set_slope(i, isnan(label) ? 0.f : expf(logarithm) - wanted);
        total -= wanted * logarithm;
    }
    return isnan(label) ? 0.f : total;
}

// One block, with a thread for each sample. Writes the mean loss over the labels and its gradient, or the outputs.
extern "C" __global__ void finish_forward(const Head head, const Layer layer) {
    const int step = *head.next_step, lanes = head.groups * LANES, width = head.targets == CLASSES ? 1 : layer.outputs;
    const float* labels = head.labels + size_t(step) * lanes * width;
    float labelled = 0.f, total = 0.f;
    for (int i = threadIdx.y * LANES + threadIdx.x; i < lanes * width; i += blockDim.y * LANES) labelled += !isnan(labels[i]);
    const float weight = 1.f / fmaxf(block_sum(labelled), 1.f);
    for (int group = threadIdx.y; group < head.groups; group += blockDim.y) {
        const int sample = group * LANES + threadIdx.x;
        const size_t first = layer.output(group, 0, 0);
        const Outputs outputs = {layer.y + first, head.training ? layer.dy + first : nullptr, layer.outputs, head.output_scale, weight};
        const float* label = labels + sample * width;
        if (!head.training) {
            for (int i = 0; i < outputs.count; i++) head.results[(size_t(step) * lanes + sample) * outputs.count + i] = outputs[i];
        } else if (head.targets == CLASSES) {
            total += of_classes(head, outputs, *label);
        } else {
            total += head.targets == ANGLES ? of_angles(head, outputs, label) : of_numbers(head, outputs, label);
        }
    }
    total = block_sum(total);
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        if (head.training) head.results[step] = weight * total;
        *head.next_step = step + 1;
    }
}
