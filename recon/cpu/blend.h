// What the blending of colours and of features share: a tile's blocks, and its backward pass.
#pragma once

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/tile_shape.h"
#include "kernels/splat.h"

// A tile's place in the image. Coordinates inside it start at its corner.
struct Tile {
    i64 left, top, width, height;

    Tile(const TileArgs& a, i64 tile) : width(a.width), height(a.height) {
        const i64 across = divide_up(width, TILE_WIDTH);
        left = tile % across * TILE_WIDTH;
        top = tile / across * TILE_HEIGHT;
    }

    static i64 count(const TileArgs& a) { return divide_up(a.width, TILE_WIDTH) * divide_up(a.height, TILE_HEIGHT); }

    // Calls body(block, first lane, offset in an image plane, length) on each block row inside the image.
    template <class Body> RECON_FN void for_block_rows(Body body) const {
        const int rows = int(lesser<i64>(TILE_HEIGHT, height - top)), columns = int(lesser<i64>(TILE_WIDTH, width - left));
        for (int y = 0; y < rows; ++y) {
            const int block = y / BLOCK_HEIGHT * 8, lane = y % BLOCK_HEIGHT * BLOCK_WIDTH;
            const i64 offset = (top + y) * width + left;
            int x = 0;
            for (; x + BLOCK_WIDTH <= columns; x += BLOCK_WIDTH) body(block + x / BLOCK_WIDTH, lane, offset + x, BLOCK_WIDTH);
            for (; x < columns; ++x) body(block + x / BLOCK_WIDTH, lane + x % BLOCK_WIDTH, offset + x, 1);
        }
    }
};

template <int PLANES> struct Block {
    Floats x, y, transmittance;
    Floats color[PLANES];  // in the backward pass, the pixels' gradients
    Floats behind;
};

template <int PLANES> static void start_blocks(const Tile& tile, Block<PLANES>* blocks) {
    for (int block = 0; block < BLOCKS; ++block) {
        const Floats x = to_floats(lane_indices() % BLOCK_WIDTH + block % 8 * BLOCK_WIDTH) + 0.5f;
        const Floats y = to_floats(lane_indices() / BLOCK_WIDTH + block / 8 * BLOCK_HEIGHT) + 0.5f;
        const Ints inside = (x < float(tile.width - tile.left)) & (y < float(tile.height - tile.top));
        blocks[block] = Block<PLANES>{x, y, where(inside, broadcast(1.f))};
    }
}

static RECON_FN float* lanes_of(Floats& vector) { return reinterpret_cast<float*>(&vector); }

// A splat in a tile's coordinates, in every lane.
template <int PLANES> struct Brush : Paint<Floats, PLANES> {
    Floats p, q, r, u0, v0, log_opacity;

    RECON_FN Brush(const BlendArgs& a, i64 row, const Tile& tile) {
        const float* splat = a.tiles.splats + row * SPLAT_SIZE;
        p = broadcast(splat[P]), q = broadcast(splat[Q]), r = broadcast(splat[R]);
        const Floats x = broadcast(splat[X]) - float(tile.left), y = broadcast(splat[Y]) - float(tile.top);
        u0 = p * x + q * y;
        v0 = r * y;
        log_opacity = broadcast(splat[LOG_OPACITY]);
        this->mix(splat, PLANES == SURFACE_PLANES ? a.facets + row * FACET_SIZE : nullptr, a.background);
    }

    RECON_FN Floats u(const Block<PLANES>& block) const { return p * block.x + (q * block.y - u0); }
    RECON_FN Floats v(const Block<PLANES>& block) const { return r * block.y - v0; }
};

// What features add to the shade of each splat that visits a block, from near to far, and to the block's `behind`.
struct Shades {
    const Floats* next[BLOCKS];
    Floats behind[BLOCKS];
};

template <int PLANES, bool AS_GSPLAT = false, bool HAS_FEATURES = false>
static void blend_tile_backward(const BlendArgs& a, i64 index, Shades* shades) {
    constexpr int SUMS = PLANES == SURFACE_PLANES ? int(ALL_MOMENTS) : int(MOMENTS);
    const TileArgs& t = a.tiles;
    const i64 end = a.tile_ends[index];
    if (t.tile_starts[index] == end) return;
    const Tile tile(t, index);
    Block<PLANES> blocks[BLOCKS];
    start_blocks(tile, blocks);
    tile.for_block_rows([&](int block, int lane, i64 offset, int length) {
        float behind[BLOCK_WIDTH] = {};
        RECON_EACH(c, PLANES) {
            const i64 at = c * t.width * t.height + offset;
            float d_pixels[BLOCK_WIDTH];
            for (int i = 0; i < length; ++i) start_backward<PLANES>(c, a.image[at + i], a.d_image[at + i], a.background, d_pixels[i], behind[i]);
            std::memcpy(lanes_of(blocks[block].color[c]) + lane, d_pixels, 4 * length);
        }
        std::memcpy(lanes_of(blocks[block].behind) + lane, behind, 4 * length);
    });
    for (int block = 0; HAS_FEATURES && block < BLOCKS; ++block) blocks[block].behind += shades->behind[block];

    const Floats min_transmittance = broadcast(a.min_transmittance);
    for (i64 pair = t.tile_starts[index]; pair < end; ++pair) {
        const i32* ahead = t.pairs + 2 * lesser(pair + 6, end - 1);
        RECON_EACH(edge, 2) {
            __builtin_prefetch(t.splats + i64(ahead[0]) * SPLAT_SIZE + edge * BLUE);
            __builtin_prefetch(a.moments + i64(ahead[1]) * SUMS + edge * (SUMS - 1), 1);
        }
        if (!a.masks[pair]) continue;
        const Brush<PLANES> brush(a, t.pairs[2 * pair], tile);
        constexpr int SQUARES = (SUMS + LANES - 1) / LANES;
        Floats moments[SQUARES * LANES] = {};
        for (u64 mask = a.masks[pair]; mask; mask &= mask - 1) {
            auto& block = blocks[__builtin_ctzll(mask)];
            const Floats u = brush.u(block), v = brush.v(block);
            const Blend<Floats, AS_GSPLAT> blend(u, v, brush.log_opacity, min_transmittance, block.transmittance);
            blend.backward(u, v, block.color, brush, block.behind, moments, HAS_FEATURES ? shades->next[__builtin_ctzll(mask)]++ : nullptr);
        }
        Floats sums[SQUARES];
        RECON_EACH(square, SQUARES) sums[square] = row_sums(moments + square * LANES);
        const i64 slot = t.pairs[2 * pair + 1];
        std::memcpy(a.moments + slot * SUMS, sums, 4 * SUMS);
        a.blended[slot] = 1;
    }
}

static void clear_slots(const BlendArgs& a) {
    const i64 slots = a.tiles.tile_starts[Tile::count(a.tiles)];
    parallel_for(slots, 1 << 18, [&](i64 begin, i64 end) { std::fill(a.blended + begin, a.blended + end, 0); });
}

// Each pair's sums go to its own slot and are added up in slot order, so no thread count changes a bit.
template <int SUMS> static void add_up_pairs(const BlendArgs& a, i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
        const i32* box = a.tiles.boxes + 4 * row;
        const float* splat = a.tiles.splats + row * SPLAT_SIZE;
        float moments[SUMS] = {};
        for (i64 slot = box[0]; slot < box[0] + box[2] * box[3]; ++slot) {
            static const float none[SUMS] = {};
            const float* sums = a.blended[slot] ? a.moments + slot * SUMS : none;
#pragma omp simd
            for (int k = 0; k < SUMS; ++k) moments[k] += sums[k];
        }
        a.seen[row] = (a.as_gsplat ? splat[REACH_X] : moments[W]) > 0.f;
        if (!a.seen[row]) continue;
        float* gradient = a.d_splats + row * SPLAT_SIZE;
        splat_gradient(splat, moments, gradient);
        if constexpr (SUMS == ALL_MOMENTS) facet_gradient(splat, a.facets + row * FACET_SIZE, moments + MOMENTS, gradient, a.d_facets + row * FACET_SIZE);
    }
}
