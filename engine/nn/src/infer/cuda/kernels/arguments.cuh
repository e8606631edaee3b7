// The arguments of the inference kernels, mirrored in launch.rs, and the pieces that they share.
#pragma once

using bf16 = __nv_bfloat16;

// A window that slides over maps of [sample, row, column, channel].
struct Slide {
    const bf16* x;
    bf16* y;
    int samples, height, width, inputs, output_height, output_width, outputs;
    int kernel_height, kernel_width, stride_down, stride_across, pad_above, pad_left;
    int groups;

    __device__ int rows() const { return samples * output_height * output_width; }
};

// Where the window of one output position lies. Positions are numbered through all samples.
struct Corner {
    int top, left;
    int offset;  // in the input, as if padding were stored

    __device__ static Corner of(const Slide& slide, int position) {
        const int line = position / slide.output_width, sample = line / slide.output_height;
        const int top = line % slide.output_height * slide.stride_down - slide.pad_above;
        const int left = position % slide.output_width * slide.stride_across - slide.pad_left;
        return {top, left, ((sample * slide.height + top) * slide.width + left) * slide.inputs};
    }

    __device__ bool is_on_map(const Slide& slide, int down, int across) const {
        return unsigned(top + down) < unsigned(slide.height) && unsigned(left + across) < unsigned(slide.width);
    }

    __device__ const bf16* at(const Slide& slide, int down, int across, int channel) const {
        return slide.x + (offset + ((down * slide.width + across) * slide.inputs + channel));
    }
};

// A convolution's weights, and all that follows its sum. A null pointer leaves that part out.
struct Filter {
    const bf16 *weights, *residual;
    const float *bias, *slopes;
    float lowest, highest;

    __device__ bf16 finish(float sum, int channel) const {
        if (bias) sum += __ldg(bias + channel);
        if (slopes && sum < 0.f) sum *= __ldg(slopes + channel);
        return __float2bfloat16(sum < lowest ? lowest : sum > highest ? highest : sum);
    }
};
