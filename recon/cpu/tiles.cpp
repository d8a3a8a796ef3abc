// Lists each tile's splats in order of depth.
#include "cpu/counting_sort.h"
#include "cpu/tile_shape.h"
#include "kernels/splat.h"

extern "C" int tile_width() { return TILE_WIDTH; }
extern "C" int tile_height() { return TILE_HEIGHT; }

constexpr int DIGIT_BITS = 11;

// Fills `boxes` but for the first slots, and `run_totals`, whose last row sizes the lists.
RECON_CPU_KERNEL(count_pairs, TileArgs) {
    const int across = int(divide_up(a.width, TILE_WIDTH));
    parallel_for(a.count, a.run_length, [&](i64 begin, i64 end) {
        i64 visible = 0, pairs = 0;
        for (i64 row = begin; row < end; ++row) {
            const float* splat = a.splats + row * SPLAT_SIZE;
            int left = 0, right = 0, top = 0, bottom = 0;
            if (splat[REACH_X] > 0.f) {
                tile_span(splat[X], splat[REACH_X], TILE_WIDTH, a.width, left, right);
                tile_span(splat[Y], splat[REACH_Y], TILE_HEIGHT, a.height, top, bottom);
            }
            i32* box = a.boxes + 4 * row;
            box[1] = top * across + left;
            box[2] = right - left;
            box[3] = bottom - top;
            visible += box[2] * box[3] > 0;
            pairs += box[2] * box[3];
        }
        i64* totals = a.run_totals + 2 * (begin / a.run_length + 1);
        totals[0] = visible;
        totals[1] = pairs;
    });
    a.run_totals[0] = a.run_totals[1] = 0;
    for (i64 i = 0; i < 2 * divide_up(a.count, a.run_length); ++i) a.run_totals[i + 2] += a.run_totals[i];
}

RECON_CPU_KERNEL(list_pairs, TileArgs) {
    u64 *keys = a.keys, *spare = a.keys + a.count;
    parallel_for(a.count, a.run_length, [&](i64 begin, i64 end) {
        const i64* totals = a.run_totals + 2 * (begin / a.run_length);
        i64 visible = totals[0], slot = totals[1];
        for (i64 row = begin; row < end; ++row) {
            i32* box = a.boxes + 4 * row;
            box[0] = i32(slot);
            slot += box[2] * box[3];
            // Positive floats sort as their bits do.
            if (slot != box[0]) keys[visible++] = u64(load<u32>(a.splats + row * SPLAT_SIZE + DEPTH)) << 32 | u64(row);
        }
    });

    const i64 visible = a.run_totals[2 * divide_up(a.count, a.run_length)];
    for (int shift = 32; shift < 64; shift += DIGIT_BITS) {
        counting_sort(visible, 1 << DIGIT_BITS, a.slices, a.histograms, nullptr, [=](i64 i, auto place) {
            const i32 position = place(keys[i] >> shift & ((1 << DIGIT_BITS) - 1));
            if (position >= 0) spare[position] = keys[i];
        });
        std::swap(keys, spare);
    }

    const i64 across = divide_up(a.width, TILE_WIDTH), tiles = across * divide_up(a.height, TILE_HEIGHT);
    counting_sort(visible, tiles, a.slices, a.histograms, a.tile_starts, [=](i64 i, auto place) {
        __builtin_prefetch(a.boxes + 4 * i64(u32(keys[lesser(i + 16, visible - 1)])));
        const i64 row = u32(keys[i]);
        const i32* box = a.boxes + 4 * row;
        // One flat loop: most boxes are a tile or two, and nested loops would mispredict twice.
        const i32 first = box[0], columns = box[2], end = first + columns * box[3];
        for (i32 slot = first, tile = box[1], column = 0; slot < end; ++slot) {
            const i64 position = place(tile + column);
            if (position >= 0) a.pairs[2 * position] = i32(row), a.pairs[2 * position + 1] = slot;
            const i32 wraps = -(++column == columns);
            tile += wraps & i32(across);
            column &= ~wraps;
        }
    });
}
