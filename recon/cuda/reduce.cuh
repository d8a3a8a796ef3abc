// Sums and scans over a whole launch: each block does its part, and the last to finish joins them.
// Every thread of the launch must make these calls.
#pragma once

#include "cuda/warp.cuh"
#include "kernels/reduce.h"

RECON_FN i64 block_count() { return i64(gridDim.x) * gridDim.y * gridDim.z; }

// If so, what the other blocks wrote before their call can be read, through a volatile pointer.
RECON_FN bool is_last_block(i32* ticket) {
    __threadfence();
    __syncthreads();
    const bool is_last = threadIdx.x == 0 && atomicAdd(ticket, 1) == block_count() - 1;
    if (is_last) *ticket = 0, __threadfence();
    return __syncthreads_or(is_last);
}

// Adds the values of the block's earlier threads to `carried`, and moves `carried` on past all of them.
RECON_FN i64 block_sum_before(i64 value, i64& carried) {
    __shared__ i64 warp_totals[WARP];
    i64 sum = value;
    RECON_UNROLL for (int reach = 1; reach < WARP; reach *= 2) {
        const i64 earlier = __shfl_up_sync(ALL_LANES, sum, reach);
        if (lane_index() >= reach) sum += earlier;
    }
    if (lane_index() == WARP - 1) warp_totals[warp_index()] = sum;
    __syncthreads();
    sum += carried - value;
    for (int warp = 0; warp < blockDim.x / WARP; ++warp) {
        sum += warp < warp_index() ? warp_totals[warp] : 0;
        carried += warp_totals[warp];
    }
    __syncthreads();
    return sum;
}

// In later launches, `sum_before` gives the sum of the values of the threads before any one.
RECON_FN void scan(const ScanArgs& a, i64 value) {
    i64 total = 0;
    a.within[thread_number()] = block_sum_before(value, total);
    if (threadIdx.x == 0) a.blocks[blockIdx.x] = total;
    if (!is_last_block(a.ticket)) return;
    volatile i64* blocks = a.blocks;
    total = 0;
    for (i64 first = 0; first < gridDim.x; first += SCAN_BLOCK) {
        const i64 block = first + threadIdx.x, before = block_sum_before(block < gridDim.x ? blocks[block] : 0, total);
        if (block < gridDim.x) blocks[block] = before;
    }
}

RECON_FN i64 sum_before(const ScanArgs& a, i64 thread) { return a.within[thread] + a.blocks[thread / SCAN_BLOCK]; }

// Every thread gets the block's sums.
template <int COUNT> RECON_FN void block_sums(float* values) {
    __shared__ float warp_sums[WARP][COUNT];
    const float sum = transposed_sums<COUNT>(values);
    if (lane_index() < COUNT) warp_sums[warp_index()][lane_index()] = sum;
    __syncthreads();
    RECON_EACH(k, COUNT) values[k] = 0.f;
    for (int warp = 0; warp < blockDim.x / WARP; ++warp) RECON_EACH(k, COUNT) values[k] += warp_sums[warp][k];
}

// True in one thread, whose `values` then hold the sums over the launch.
template <int COUNT> RECON_FN bool gets_sums(const SumArgs& a, float* values) {
    block_sums<COUNT>(values);
    const i64 block = (i64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    if (threadIdx.x == 0) RECON_EACH(k, COUNT) a.parts[block * COUNT + k] = values[k];
    if (!is_last_block(a.ticket)) return false;
    const volatile float* parts = a.parts;
    RECON_EACH(k, COUNT) values[k] = 0.f;
    for (i64 other = threadIdx.x; other < block_count(); other += blockDim.x) RECON_EACH(k, COUNT) values[k] += parts[other * COUNT + k];
    block_sums<COUNT>(values);
    return threadIdx.x == 0;
}
