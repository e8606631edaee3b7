// The CUDA kernels, compiled for the host as a library that engine/nn/src/cuda/emulator.rs loads.

#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "builtins.h"
#include "tensor_cores.h"

// With internal linkage, the sanitizer also guards the arrays in shared memory.
namespace {

#include "cuda/kernels.cu"

using namespace inference;

struct Kernel {
    std::vector<size_t> argument_sizes;
    std::function<std::function<void()>(void* const*)> bind;
};

template <typename... Arguments>
Kernel describe(void (*kernel)(Arguments...)) {
    const auto bind = [=](void* const* next) -> std::function<void()> {
        std::tuple<Arguments...> values;
        std::apply([&](auto&... value) { (memcpy(&value, *next++, sizeof value), ...); }, values);
        return [=] { std::apply(kernel, values); };
    };
    return {{sizeof(Arguments)...}, bind};
}

#define KERNEL_ENTRY(name) {#name, describe(name)}
#define BOTH_PASSES(layer) KERNEL_ENTRY(layer##_forward), KERNEL_ENTRY(layer##_backward)

const std::map<std::string, Kernel> KERNELS = {
    KERNEL_ENTRY(load_features),
    KERNEL_ENTRY(gather_patches),
    KERNEL_ENTRY(finish_forward),
    KERNEL_ENTRY(update_weights),
    BOTH_PASSES(average),
    BOTH_PASSES(channelwise),
    BOTH_PASSES(conv),
    BOTH_PASSES(depthwise),
    BOTH_PASSES(dropout),
    BOTH_PASSES(elementwise),
    BOTH_PASSES(expansion),
    BOTH_PASSES(join),
    BOTH_PASSES(pool),

    KERNEL_ENTRY(average_pool),
    KERNEL_ENTRY(convolve_directly),
    KERNEL_ENTRY(convolve_narrow),
    KERNEL_ENTRY(convolve_wide),
    KERNEL_ENTRY(max_pool),
};

bool is_within_limits(uint3 grid, unsigned warps, unsigned shared_bytes) {
    const auto fits = [](unsigned count, unsigned most) { return 1 <= count && count <= most; };
    return fits(grid.x, 0x7fffffff) && fits(grid.y, 0xffff) && fits(grid.z, 0xffff) &&
           fits(warps, threads::MAX_THREADS / threads::WARP) && shared_bytes <= 48 << 10;
}

}  // namespace

// Runs one launch to its end. Returns null, or why a GPU would refuse it.
extern "C" __attribute__((visibility("default"))) const char* emulate(
    const char* name, const uint3* grid, unsigned warps, unsigned shared_bytes,
    void* const* arguments, const size_t* sizes, size_t count) {
    const auto found = KERNELS.find(name);
    if (found == KERNELS.end()) return "tests/cuda/emulator.cpp does not list it";
    if (std::vector(sizes, sizes + count) != found->second.argument_sizes) return "its arguments have other sizes";
    if (!is_within_limits(*grid, warps, shared_bytes)) return "its grid, block or shared memory is beyond CUDA's limits";

    static std::mutex one_launch_at_a_time;
    static bool reversed = false;
    const std::lock_guard lock(one_launch_at_a_time);
    const std::function<void()> kernel = found->second.bind(arguments);
    gridDim = *grid, blockDim = {threads::WARP, warps, 1};
    launch_shared_memory = std::vector<float>(shared_bytes / sizeof(float));
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++) {
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
                launch_shared_memory.assign(launch_shared_memory.size(), NAN);
                reversed = !reversed;
                require(threads::run_block(kernel, reversed), "only some lanes of a warp reached a shuffle");
            }
        }
    }
    return nullptr;
}
