// The training kernels.
//
// Maps are laid out as [group of 32 samples, position, channel, sample], so a warp holds one channel of a group. Blocks
// are 32 threads wide, and `threadIdx.y` numbers their warps. Every sum runs in a fixed order, without atomics.

#include "common.cuh"

#include "batch.cuh"
#include "channelwise.cuh"
#include "elementwise.cuh"
#include "update.cuh"
#include "windows.cuh"
