// Small kernels, right and wrong, that show what the emulator runs and what it catches.
#include "kernels/common.h"

struct SampleArgs {
    const float* in;
    float* out;
    i64 count;
};

constexpr u32 ALL = 0xffffffff;

template <bool SYNCHRONISED> RECON_FN void sum_block(const SampleArgs& a) {
    __shared__ float partial[128];
    const u32 own = threadIdx.x;
    partial[own] = a.in[blockIdx.x * 128 + own];
    __syncthreads();
    for (u32 half = 64; half; half /= 2) {
        if (own < half) partial[own] += partial[own + half];
        if (SYNCHRONISED) __syncthreads();
    }
    if (own == 0) a.out[blockIdx.x] = partial[0];
}

extern "C" __global__ void block_sums(SampleArgs a) { sum_block<true>(a); }
extern "C" __global__ void block_sums_without_barrier(SampleArgs a) { sum_block<false>(a); }

// Row r of `out` is the result of operation r in each thread.
extern "C" __global__ void collectives(SampleArgs a) {
    const u32 own = threadIdx.x + blockDim.x * threadIdx.y;
    const float x = a.in[own];
    const u32 half = own % 32 < 16 ? 0xffff : 0xffff0000;
    const float results[] = {
        __shfl_sync(ALL, x, 3),
        __shfl_sync(ALL, x, 11, 8),
        __shfl_up_sync(ALL, x, 2),
        __shfl_down_sync(ALL, x, 5, 16),
        __shfl_xor_sync(half, x, 9),
        float(__popc(__ballot_sync(ALL, x > 20))),
        float(__any_sync(ALL, x < 5)),
        float(__all_sync(ALL, x > 5)),
        float(__ffs(__match_any_sync(ALL, int(x) / 4))),
        float(__syncthreads_count(x > 20)),
        float(__syncthreads_and(x > 20)),
        float(__syncthreads_or(x > 62)),
    };
    for (int row = 0; row < 12; ++row) a.out[row * a.count + own] = results[row];
}

extern "C" __global__ void arrival_order(SampleArgs a) {
    a.out[1 + int(atomicAdd(a.out, 1.f))] = float(blockIdx.x * blockDim.x + threadIdx.x);
}

extern "C" __global__ void reads_unwritten_shared(SampleArgs a) {
    __shared__ float values[2];
    a.out[blockIdx.x] = values[a.count];
    values[threadIdx.x] = 1.f;
}

extern "C" __global__ void reads_absent_lane(SampleArgs a) {
    if (threadIdx.x < 16) a.out[threadIdx.x] = __shfl_down_sync(0xffff, 1.f, 1);
}

extern "C" __global__ void exits_before_barrier(SampleArgs a) {
    if (threadIdx.x >= a.count) return;
    __syncthreads();
}

extern "C" __global__ void takes_two_barriers(SampleArgs a) {
    if (threadIdx.x < a.count) __syncthreads();
    else __syncthreads();
}

extern "C" __global__ void exits_before_shuffle(SampleArgs a) {
    if (threadIdx.x < a.count) a.out[threadIdx.x] = __shfl_xor_sync(ALL, 1.f, 1);
}

extern "C" __global__ void takes_two_shuffles(SampleArgs a) {
    if (threadIdx.x < a.count) a.out[0] = __shfl_xor_sync(ALL, 1.f, 1);
    else a.out[1] = __shfl_xor_sync(ALL, 2.f, 1);
}

extern "C" __global__ void reads_one_past_the_end(SampleArgs a) {
    if (threadIdx.x <= a.count) a.out[0] += a.in[threadIdx.x];
}

extern "C" __global__ void writes_one_past_shared(SampleArgs a) {
    __shared__ float values[32];
    float* volatile end = values + a.count;
    *end = 1.f;
}

extern "C" __global__ void loads_misaligned(SampleArgs a) {
    a.out[0] = reinterpret_cast<const float4*>(a.in + 1)->w;
}
