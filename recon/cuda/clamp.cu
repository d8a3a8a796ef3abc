// The bounds on Gaussians, a thread a row.
#include "cuda/warp.cuh"
#include "kernels/clamp.h"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 4) clamp_gaussians(const __grid_constant__ ClampArgs a) {
    if (thread_number() < a.count) clamp_row(a, thread_number());
}
