// Lists the tiles that each splat's ellipse meets. Splats are sorted by depth before their pairs are listed,
// so the far more numerous pairs need only a stable sort by tile, on keys of two bytes.
#include "cuda/warp.cuh"
#include "kernels/cuda_tiles.h"

constexpr int THREADS = 256;
constexpr int MOST_ALONE = 32;  // a splat with more tiles is listed by its whole warp

// The tiles [x, y) that a splat meets in one row of tiles. Not inlined, so that counting and listing round alike.
__device__ __attribute__((noinline)) int2 columns_met(const float* splat, int tile_row, int width, int height) {
    const int top = tile_row * TILE_SIDE, bottom = lesser(top + TILE_SIDE, height) - 1;
    float left, right;
    strip_extent(splat, top + 0.5f - splat[Y], bottom + 0.5f - splat[Y], left, right);
    int2 columns;
    tile_span(splat[X] + 0.5f * (left + right), 0.5f * (right - left) + 1e-3f, TILE_SIDE, width, columns.x, columns.y);
    return columns;
}

// Calls visit(first tile, number of tiles) on each row of the splat's tiles.
template <class Visit> RECON_FN void for_tile_rows(const PairArgs& a, i64 row, Visit visit) {
    const float* splat = a.splats + row * SPLAT_SIZE;
    if (!(splat[REACH_X] > 0.f)) return;
    const int across = int(divide_up(a.width, TILE_SIDE));
    int top, bottom;
    tile_span(splat[Y], splat[REACH_Y], TILE_SIDE, a.height, top, bottom);
    for (int tile_row = top; tile_row < bottom; ++tile_row) {
        const int2 columns = columns_met(splat, tile_row, int(a.width), int(a.height));
        visit(tile_row * across + columns.x, columns.y - columns.x);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) count_pairs(const __grid_constant__ PairArgs a) {
    const i64 row = thread_number();
    if (row >= a.count) return;
    int tiles = 0;
    for_tile_rows(a, row, [&](int, int length) { tiles += length; });
    a.tile_counts[row] = tiles;
    // Positive floats sort as their bits do.
    a.depth_keys[row] = tiles ? __float_as_int(a.splats[row * SPLAT_SIZE + DEPTH]) : 0x7fffffff;
}

// Fills [slot, end) and nothing else, whatever the count was. This thread is one of `workers`.
RECON_FN void list_splat(const PairArgs& a, int row, i64 slot, i64 end, int worker, int workers) {
    const auto write = [&](i64 at, int tile) {
        if (a.key_bytes == 2) reinterpret_cast<short*>(a.tile_keys)[at] = short(tile);
        else reinterpret_cast<i32*>(a.tile_keys)[at] = tile;
        a.owners[at] = row;
    };
    for_tile_rows(a, row, [&](int first, int length) {
        for (int i = worker; i < length && slot + i < end; i += workers) write(slot + i, first + i);
        slot += length;
    });
    for (slot += worker; slot < end; slot += workers) write(slot, -1);  // sorts before every tile
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) list_pairs(const __grid_constant__ PairArgs a) {
    const i64 rank = thread_number();
    const int row = rank < a.count ? int(a.order[rank]) : 0;
    const i64 end = rank < a.count ? a.ends[rank] : 0, first = rank && end ? a.ends[rank - 1] : 0;
    const bool large = end - first > MOST_ALONE;
    if (first < end && !large) list_splat(a, row, first, end, 0, 1);
    for (u32 lanes = __ballot_sync(ALL_LANES, large); lanes; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1, its_row = __shfl_sync(ALL_LANES, row, lane);
        const i64 its_first = __shfl_sync(ALL_LANES, first, lane);
        const i64 its_end = __shfl_sync(ALL_LANES, end, lane);
        list_splat(a, its_row, its_first, its_end, lane_index(), WARP);
    }
}
