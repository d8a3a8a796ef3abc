// What a step of Gaussians does to whole tables, a thread a row.
#include "cuda/warp.cuh"
#include "kernels/tables.h"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 4) unite(const __grid_constant__ UniteArgs a) {
    if (thread_number() < a.count && a.added[thread_number()]) a.mask[thread_number()] = true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) clear(const __grid_constant__ ClearArgs a) {
    if (thread_number() < a.quads) store_row(a.values, thread_number(), Row<float, 4>{});
}
