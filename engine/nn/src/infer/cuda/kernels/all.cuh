// The inference kernels. Maps and weights are bfloat16, and sums are f32. Blocks are 32 threads wide.

namespace inference {

#include "arguments.cuh"

#include "direct.cuh"
#include "product.cuh"

}  // namespace inference
