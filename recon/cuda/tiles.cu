// Lists the splats whose ellipse meets each tile, from near to far. A counting sort groups the pairs by tile, and
// a block then sorts each tile's by depth. So no pass spans all pairs, and the host needs no count.
#include "cuda/reduce.cuh"
#include "kernels/cuda_tiles.h"

constexpr int THREADS = 256;
constexpr int CHUNK = 2048;     // keys that are sorted in shared memory
constexpr int MOST_ALONE = 32;  // a splat whose box has more tiles is listed by its whole warp

// The tiles [x, y) that a splat meets in one row of tiles. Not inlined, so that counting and listing round alike.
__device__ __attribute__((noinline)) int2 columns_met(const float* splat, int tile_row, int width, int height) {
    const int top = tile_row * TILE_SIDE, bottom = lesser(top + TILE_SIDE, height) - 1;
    float left, right;
    strip_extent(splat, top + 0.5f - splat[Y], bottom + 0.5f - splat[Y], left, right);
    int2 columns;
    tile_span(splat[X] + 0.5f * (left + right), 0.5f * (right - left) + 1e-3f, TILE_SIDE, width, columns.x, columns.y);
    return columns;
}

// Counts a splat in its tiles or, once there is room for keys, counts down again and takes the places so found.
// This thread is one of `workers`.
RECON_FN void visit_tiles(const PairArgs& a, int row, int worker, int workers) {
    const float* splat = a.splats + i64(row) * SPLAT_SIZE;
    const u64 key = u64(__float_as_uint(splat[DEPTH])) << 32 | u32(row);  // positive floats sort as their bits do
    const int across = int(divide_up(a.width, TILE_SIDE));
    int top, bottom;
    tile_span(splat[Y], splat[REACH_Y], TILE_SIDE, a.height, top, bottom);
    for (int tile_row = top; tile_row < bottom; ++tile_row) {
        const int2 columns = columns_met(splat, tile_row, int(a.width), int(a.height));
        for (int tile = tile_row * across + columns.x + worker; tile < tile_row * across + columns.y; tile += workers) {
            if (!a.keys) {
                atomicAdd(a.tile_counts + tile, 1);
                continue;
            }
            const i64 slot = i64(a.tile_starts[tile]) + atomicSub(a.tile_counts + tile, 1) - 1;
            if (slot < a.tile_starts[tile + 1]) a.keys[slot] = key;
        }
    }
}

// If the pairs do not fit, every list is left empty, so that nothing is drawn or learnt.
RECON_FN void place_tiles(const PairArgs& a) {
    const volatile i32* counts = a.tile_counts;
    i64 pairs = 0;
    for (i64 tile = threadIdx.x; tile - threadIdx.x <= a.tiles; tile += THREADS) {
        const i64 start = block_sum_before(tile < a.tiles ? counts[tile] : 0, pairs);
        if (tile <= a.tiles) a.tile_starts[tile] = i32(start);
    }
    if (pairs > a.room)
        for (i64 tile = threadIdx.x; tile <= a.tiles; tile += THREADS) a.tile_starts[tile] = 0;
    if (threadIdx.x == 0) *a.most_pairs = greater(*a.most_pairs, pairs);
}

// Runs twice, to count and to list.
extern "C" __global__ void __launch_bounds__(THREADS, 4) find_pairs(const __grid_constant__ PairArgs a) {
    const int row = int(thread_number());
    const float* splat = a.splats + i64(row) * SPLAT_SIZE;
    const bool visible = row < a.count && splat[REACH_X] > 0.f;
    const bool large = visible && (2 * splat[REACH_X] + TILE_SIDE) * (2 * splat[REACH_Y] + TILE_SIDE) > MOST_ALONE * TILE_SIDE * TILE_SIDE;
    u32 lanes = __ballot_sync(ALL_LANES, large);
    _Pragma("unroll 1") for (bool own = visible && !large; own || lanes; own = false) {
        visit_tiles(a, own ? row : row - lane_index() + __ffs(lanes) - 1, own ? 0 : lane_index(), own ? 1 : WARP);
        if (!own) lanes &= lanes - 1;
    }
    if (!a.keys && is_last_block(a.ticket)) place_tiles(a);
}

// One stage of a bitonic sort, in the form whose exchanges all go one way. Keys past the end then need not exist.
RECON_FN void exchange(u64* keys, u32 count, u32 half, bool mirrored) {
    for (u32 pair = threadIdx.x;; pair += THREADS) {
        const u32 low = pair + (pair & ~(half - 1)), high = mirrored ? low ^ (2 * half - 1) : low + half;
        if (low >= count) break;
        if (high >= count) continue;
        const u64 first = keys[low], second = keys[high];
        if (second < first) keys[low] = second, keys[high] = first;
    }
    __syncthreads();
}

// The stages from `half` down to `last_half` of merging sorted runs of `run` keys.
RECON_FN void merge(u64* keys, u32 count, u32 run, u32 half, u32 last_half) {
    for (; half >= last_half; half /= 2) exchange(keys, count, half, half == run);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) sort_tiles(const __grid_constant__ PairArgs a) {
    __shared__ u64 chunk[CHUNK];
    const u32 start = a.tile_starts[blockIdx.x], count = a.tile_starts[blockIdx.x + 1] - start;
    u64* keys = a.keys + start;
    // What merging runs of these lengths does within chunks.
    const auto in_chunks = [&](u32 first_run, u32 last_run) {
        for (u32 first = 0; first < count; first += CHUNK) {
            const u32 size = lesser<u32>(count - first, CHUNK);
            for (u32 i = threadIdx.x; i < size; i += THREADS) chunk[i] = keys[first + i];
            __syncthreads();
            for (u32 run = first_run; run <= last_run && run < count; run *= 2) merge(chunk, size, run, lesser<u32>(run, CHUNK / 2), 1);
            for (u32 i = threadIdx.x; i < size; i += THREADS) {
                if (count <= 2 * last_run) a.owners[start + first + i] = i32(chunk[i]);
                else keys[first + i] = chunk[i];
            }
            __syncthreads();
        }
    };
    in_chunks(1, CHUNK / 2);
    for (u32 run = CHUNK; run < count; run *= 2) {
        merge(keys, count, run, run, CHUNK);
        in_chunks(run, run);
    }
}
