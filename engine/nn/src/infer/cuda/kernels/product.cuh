// Convolution on the tensor cores, as a product of [position, tap and input] by [tap and input, output].
//
// The left matrix is never stored: each block copies its windows from the map straight into shared memory, two steps ahead
// of the arithmetic. A sum's order depends on the layer alone, so a sample's result does not depend on its batch.
#pragma once

constexpr int CHUNK = 8;      // channels in one copy of 16 bytes; inputs and outputs are multiples of it
constexpr int FRAGMENT = 16;  // the side of what the tensor cores multiply
constexpr int WARPS = 4, THREADS = WARPS * 32;
constexpr int WARP_ROWS = 32, ROWS = WARPS * WARP_ROWS;  // positions of a warp, and of a block
constexpr int DEPTH = 32;                                // terms of the sum in one step
constexpr int STAGES = 3;

struct alignas(16) Chunk {
    bf16 values[CHUNK];
};

// Rows are padded, so that those of a fragment lie in different banks.
template <int COLUMNS>
union alignas(128) Tiles {
    struct {
        bf16 windows[ROWS][DEPTH + CHUNK], weights[DEPTH][COLUMNS + CHUNK];
    } stages[STAGES];
    float sums[ROWS][COLUMNS + 4];
};

// One thread's share of the copies of each step: one chunk of terms of a few windows, and a few chunks of weights.
template <int COLUMNS>
struct Loader {
    static constexpr int ACROSS = DEPTH / CHUNK, WINDOWS = ROWS * ACROSS / THREADS;

    Corner corners[WINDOWS];
    const bf16* weights;
    int thread, channel, down = 0, across = 0;

    __device__ Loader(const Slide& slide, const bf16* panel, int first_row)
        : weights(panel), thread(threadIdx.y * 32 + threadIdx.x), channel(thread % ACROSS * CHUNK) {
        // Rows past the end repeat the last one, and are not stored.
#pragma unroll
        for (int i = 0; i < WINDOWS; i++) corners[i] = Corner::of(slide, min(first_row + row(i), slide.rows() - 1));
    }

    __device__ int row(int window) const { return (window * THREADS + thread) / ACROSS; }

    // Starts the copies of the next step.
    template <typename Stage>
    __device__ void load(const Slide& slide, Stage& stage) {
        for (; channel >= slide.inputs; channel -= slide.inputs) {
            if (++across == slide.kernel_width) across = 0, down++;
        }
#pragma unroll
        for (int i = 0; i < WINDOWS; i++) {
            bf16* to = &stage.windows[row(i)][thread % ACROSS * CHUNK];
            if (down < slide.kernel_height && corners[i].is_on_map(slide, down, across)) {
                __pipeline_memcpy_async(to, corners[i].at(slide, down, across, channel), sizeof(Chunk));
            } else {
                *reinterpret_cast<int4*>(to) = int4{};
            }
        }
#pragma unroll
        for (int i = 0; i < DEPTH * COLUMNS / (THREADS * CHUNK); i++) {
            const int at = (i * THREADS + thread) * CHUNK;
            __pipeline_memcpy_async(&stage.weights[at / COLUMNS][at % COLUMNS], weights + at, sizeof(Chunk));
        }
        channel += DEPTH, weights += DEPTH * COLUMNS;
    }
};

// Adds the residual to a warp's sums and finishes them, a chunk for each lane.
template <int COLUMNS>
__device__ inline void store(const Slide& slide, const Filter& filter, const Tiles<COLUMNS>& tiles, int first_row, int first_column) {
    for (int at = threadIdx.x * CHUNK; at < WARP_ROWS * COLUMNS; at += 32 * CHUNK) {
        const int row = threadIdx.y * WARP_ROWS + at / COLUMNS, column = at % COLUMNS, channel = first_column + column;
        if (first_row + row >= slide.rows() || channel >= slide.outputs) continue;
        const size_t place = size_t(first_row + row) * slide.outputs + channel;
        Chunk chunk = filter.residual ? *reinterpret_cast<const Chunk*>(filter.residual + place) : Chunk{};
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            chunk.values[i] = filter.finish(tiles.sums[row][column + i] + __bfloat162float(chunk.values[i]), channel + i);
        }
        *reinterpret_cast<Chunk*>(slide.y + place) = chunk;
    }
}

// A block has ROWS positions of one panel of COLUMNS outputs. Weights are [panel, term, column], padded with zeros.
template <int COLUMNS>
__device__ inline void multiply(const Slide& slide, const Filter& filter) {
    using namespace nvcuda::wmma;
    constexpr int DOWN = WARP_ROWS / FRAGMENT, ACROSS = COLUMNS / FRAGMENT;
    __shared__ Tiles<COLUMNS> tiles;
    // Blocks that read the same windows are neighbours, and so find them in the cache.
    const int panels = (slide.outputs + COLUMNS - 1) / COLUMNS, panel = blockIdx.x % panels;
    const int first_row = blockIdx.x / panels * ROWS, own_row = threadIdx.y * WARP_ROWS;
    const int steps = (slide.kernel_height * slide.kernel_width * slide.inputs + DEPTH - 1) / DEPTH;

    Loader<COLUMNS> loader(slide, filter.weights + size_t(panel) * steps * DEPTH * COLUMNS, first_row);
    const auto prefetch = [&](int step) {
        if (step < steps) loader.load(slide, tiles.stages[step % STAGES]);
        __pipeline_commit();
    };
    for (int step = 0; step < STAGES - 1; step++) prefetch(step);

    fragment<accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float> sums[DOWN * ACROSS];
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; i++) fill_fragment(sums[i], 0.f);
    for (int step = 0; step < steps; step++) {
        // After the barrier this step's copies have arrived, and no warp still reads the last step's stage.
        __pipeline_wait_prior(STAGES - 2);
        __syncthreads();
        prefetch(step + STAGES - 1);
        const auto& stage = tiles.stages[step % STAGES];
#pragma unroll
        for (int term = 0; term < DEPTH; term += FRAGMENT) {
            fragment<matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, bf16, row_major> windows[DOWN];
            fragment<matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, bf16, row_major> weights;
#pragma unroll
            for (int i = 0; i < DOWN; i++) load_shared_matrix(windows[i], &stage.windows[own_row + i * FRAGMENT][term], DEPTH + CHUNK);
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                load_shared_matrix(weights, &stage.weights[term][j * FRAGMENT], COLUMNS + CHUNK);
#pragma unroll
                for (int i = 0; i < DOWN; i++) mma_sync(sums[i * ACROSS + j], windows[i], weights, sums[i * ACROSS + j]);
            }
        }
    }

    // The sums take the place of the stages.
    __syncthreads();
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; i++) {
        store_matrix_sync(&tiles.sums[own_row + i / ACROSS * FRAGMENT][i % ACROSS * FRAGMENT], sums[i], COLUMNS + 4, mem_row_major);
    }
    __syncwarp();
    store(slide, filter, tiles, first_row, panel * COLUMNS);
}

extern "C" __global__ void __launch_bounds__(THREADS) convolve_narrow(const Slide slide, const Filter filter) {
    multiply<32>(slide, filter);
}

extern "C" __global__ void __launch_bounds__(THREADS) convolve_wide(const Slide slide, const Filter filter) {
    multiply<64>(slide, filter);
}
