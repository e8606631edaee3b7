// The two ends of a pass: features in, and the loss or the angles out.
#pragma once

enum Loss { MAE, MSE, HUBER };

constexpr int LOAD_SPAN = 128;

// Grid: spans of LOAD_SPAN elements, groups. Turns each sample's 16-bit map into the first layer's input.
extern "C" __global__ void load_features(const Head head, const Layer layer) {
    __shared__ float turned[LANES][LOAD_SPAN + 1];
    const int elements = layer.input_positions * layer.inputs, first = blockIdx.x * LOAD_SPAN, group = blockIdx.y;
    const Sample* samples = head.samples + (*head.next_step * head.groups + group) * LANES;
#pragma unroll 4
    for (int sample = threadIdx.y; sample < LANES; sample += blockDim.y) {
        const __half* features = samples[sample].features + first;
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

// As `geodesic` in loss.rs: a third of the sample's term, and its slope along `angle`. Zeros if a label is missing.
__device__ inline float2 geodesic_share(const Head& head, const Layer& layer, const Sample& sample, int group, int angle) {
    const auto error = [&](int of) { return head.output_scale * layer.y[layer.output(group, 0, of)] - sample.angles[of]; };
    if (isnan(sample.angles[0] + sample.angles[1] + sample.angles[2])) return {};
    const float yaw = error(0), pitch = error(1), roll = error(2), coupling = sinpif(sample.angles[0] / 180.f);
    const float of_pitch = pitch - coupling * roll, of_roll = roll - coupling * pitch;
    const float distance = sqrtf(1.f + fmaxf(yaw * yaw + pitch * of_pitch + roll * of_roll, 0.f));
    const float half = angle == 0 ? yaw : angle == 1 ? of_pitch : of_roll;
    return {head.geodesic * (distance - 1.f), 3.f * head.geodesic * half / distance};
}

// One block, with a warp for each angle. Writes the mean loss over the labelled angles and its gradient, or the angles.
extern "C" __global__ void finish_forward(const Head head, const Layer layer) {
    const int step = *head.next_step, count = head.steps[step].samples, angle = threadIdx.y;
    const int lanes = head.groups * LANES;
    const Sample* samples = head.samples + step * lanes;
    const auto label = [&](int sample) { return sample < count ? samples[sample].angles[angle] : nanf(""); };
    float labelled = 0.f, total = 0.f;
    for (int sample = threadIdx.x; sample < lanes; sample += LANES) labelled += !isnan(label(sample));
    const float weight = 1.f / fmaxf(block_sum(labelled), 1.f);
    for (int sample = threadIdx.x; sample < lanes; sample += LANES) {
        const size_t at = layer.output(sample / LANES, 0, angle);
        const float predicted = head.output_scale * layer.y[at], wanted = label(sample);
        if (head.training) {
            float2 own = {}, shared = {};
            if (!isnan(wanted)) {
                own = loss_and_slope(head, predicted - wanted);
                shared = geodesic_share(head, layer, samples[sample], sample / LANES, angle);
            }
            total += own.x + shared.x;
            layer.dy[at] = head.output_scale * weight * (own.y + shared.y);
        } else {
            head.results[(step * lanes + sample) * 3 + angle] = predicted;
        }
    }
    total = block_sum(total);
    if (threadIdx.x == 0 && angle == 0) {
        if (head.training) head.results[step] = weight * total;
        *head.next_step = step + 1;
    }
}
