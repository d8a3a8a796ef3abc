// Dropping splats, a thread a row.
#include "cuda/warp.cuh"
#include "kernels/dropout.h"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 4) drop(const __grid_constant__ DropArgs a) {
    if (thread_number() < a.count) drop_row(a, thread_number());
}
