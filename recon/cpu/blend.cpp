// Alpha blending of sorted splats. A splat visits only the blocks that its ellipse meets and that still pass light.
#include <algorithm>

#include "cpu/columns.h"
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

// For LANES splats at once, the blocks that each one meets: the upper and the lower half of the tile.
static RECON_FN void find_blocks(const float* splats, const Rows& rows, const Tile& tile, Ints* halves) {
    Floats splat[SPLAT_SIZE];
    load_columns<SPLAT_SIZE>(splats, rows, splat);
    const Floats x = splat[X] - (float(tile.left) + 0.5f), y = (float(tile.top) + 0.5f) - splat[Y];
    const Floats zero = {}, eight = broadcast(8.f);
    halves[0] = halves[1] = Ints{};
    RECON_EACH(strip, 8) {
        Floats left, right;
        const Floats top = y + float(strip * BLOCK_HEIGHT);
        strip_extent(splat, top, top + float(BLOCK_HEIGHT - 1), left, right);
        const Ints first = truncated(clamped((x + left + 0.999f) * (1.f / BLOCK_WIDTH), zero, eight));
        const Ints end = truncated(clamped((x + right) * (1.f / BLOCK_WIDTH) + 1.0002f, zero, eight));
        const Ints ones = Ints{} + 255;
        halves[strip / 4] |= ((ones << first) & ~(ones << end) & ones) << (strip % 4 * 8);
    }
}

// Blends the pairs in [first, end) again, for their spread about the skin.
static void add_spread(const BlendArgs& a, const Tile& tile, i64 first, i64 end, Block<SURFACE_PLANES>* painted) {
    Block<SURFACE_PLANES> blocks[BLOCKS];
    start_blocks(tile, blocks);
    for (int block = 0; block < BLOCKS; ++block) blocks[block].color[SKIN_PLANE] = inverse_skin(painted[block].color[SKIN_PLANE]);
    const Floats min_transmittance = broadcast(a.min_transmittance);
    for (i64 pair = first; pair < end; ++pair) {
        if (!a.masks[pair]) continue;
        const Brush<SURFACE_PLANES> brush(a, a.tiles.pairs[2 * pair], tile);
        for (u64 mask = a.masks[pair]; mask; mask &= mask - 1) {
            auto& block = blocks[__builtin_ctzll(mask)];
            const Floats u = brush.u(block), v = brush.v(block);
            const Blend<Floats, false> blend(u, v, brush.log_opacity, min_transmittance, block.transmittance);
            painted[__builtin_ctzll(mask)].color[SPREAD_PLANE] += blend.spread(u, v, brush, block.color[SKIN_PLANE]);
        }
    }
}

template <int PLANES, bool AS_GSPLAT = false> static void blend_tile(const BlendArgs& a, i64 index) {
    const TileArgs& t = a.tiles;
    const Tile tile(t, index);
    Block<PLANES> blocks[BLOCKS];
    start_blocks(tile, blocks);
    u64 open = 0;
    for (int block = 0; block < BLOCKS; ++block) open |= u64(lane_bits(blocks[block].transmittance > 0.f) != 0) << block;

    const Floats min_transmittance = broadcast(a.min_transmittance);
    const i64 end = t.tile_starts[index + 1];
    i64 pair = t.tile_starts[index];
    while (pair < end && open) {
        Rows rows;
        rows.count = int(lesser<i64>(LANES, end - pair));
        RECON_EACH(lane, LANES) {
            rows.index[lane] = t.pairs[2 * lesser(pair + lane, end - 1)];
            const float* ahead = t.splats + i64(t.pairs[2 * lesser(pair + lane + LANES, end - 1)]) * SPLAT_SIZE;
            __builtin_prefetch(ahead);
            __builtin_prefetch(ahead + SPLAT_SIZE - 1);
        }
        Ints halves[2];
        find_blocks(t.splats, rows, tile, halves);
        u64* masks = a.masks + pair;
        u32 lanes = 0;
        u64 visited = 0;
        for (int lane = 0; lane < rows.count; ++lane) {
            masks[lane] = (u64(u32(halves[1][lane])) << 32 | u32(halves[0][lane])) & open;
            lanes |= u32(masks[lane] != 0) << lane;
            visited |= masks[lane];
        }
        for (; lanes; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            const Brush<PLANES> brush(a, rows.index[lane], tile);
            for (u64 mask = masks[lane]; mask; mask &= mask - 1) {
                auto& block = blocks[__builtin_ctzll(mask)];
                const Floats u = brush.u(block), v = brush.v(block);
                Blend<Floats, AS_GSPLAT>(u, v, brush.log_opacity, min_transmittance, block.transmittance).paint(u, v, brush, block.color);
            }
        }
        for (; visited; visited &= visited - 1) {
            const int block = __builtin_ctzll(visited);
            open ^= u64(lane_bits(blocks[block].transmittance > 0.f) == 0) << block;
        }
        pair += rows.count;
    }
    a.tile_ends[index] = i32(pair);
    if constexpr (PLANES == SURFACE_PLANES) add_spread(a, tile, t.tile_starts[index], pair, blocks);

    for (auto& block : blocks) RECON_EACH(c, COLOR_PLANES) block.color[c] += a.background[c];
    tile.for_block_rows([&](int block, int lane, i64 offset, int length) {
        RECON_EACH(c, PLANES) std::memcpy(a.image + c * t.width * t.height + offset, lanes_of(blocks[block].color[c]) + lane, 4 * length);
    });
}

RECON_CPU_KERNEL(blend, BlendArgs) {
    const auto run = a.as_gsplat                   ? blend_tile<GEOMETRY_PLANES, true>
                     : a.planes == SURFACE_PLANES  ? blend_tile<SURFACE_PLANES>
                     : a.planes == GEOMETRY_PLANES ? blend_tile<GEOMETRY_PLANES>
                                                   : blend_tile<COLOR_PLANES>;
    parallel_for(Tile::count(a.tiles), 1, [&](i64 tile, i64) { run(a, tile); });
}

template <int PLANES, bool AS_GSPLAT = false> static void blend_tile_backward(const BlendArgs& a, i64 index) {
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
            blend.backward(u, v, block.color, brush, block.behind, moments);
        }
        Floats sums[SQUARES];
        RECON_EACH(square, SQUARES) sums[square] = row_sums(moments + square * LANES);
        const i64 slot = t.pairs[2 * pair + 1];
        std::memcpy(a.moments + slot * SUMS, sums, 4 * SUMS);
        a.blended[slot] = 1;
    }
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

RECON_CPU_KERNEL(blend_backward, BlendArgs) {
    const TileArgs& t = a.tiles;
    const i64 tiles = Tile::count(t);
    parallel_for(t.tile_starts[tiles], 1 << 18, [&](i64 begin, i64 end) { std::fill(a.blended + begin, a.blended + end, 0); });
    constexpr void (*kinds[2][2])(const BlendArgs&, i64) = {
        {blend_tile_backward<COLOR_PLANES>, blend_tile_backward<GEOMETRY_PLANES>},
        {blend_tile_backward<COLOR_PLANES, true>, blend_tile_backward<GEOMETRY_PLANES, true>}};
    const bool has_facets = a.planes == SURFACE_PLANES;
    const auto run = has_facets ? blend_tile_backward<SURFACE_PLANES> : kinds[a.as_gsplat][a.planes == GEOMETRY_PLANES];
    parallel_for(tiles, 1, [&](i64 tile, i64) { run(a, tile); });
    const auto add_up = has_facets ? add_up_pairs<ALL_MOMENTS> : add_up_pairs<MOMENTS>;
    parallel_for(t.count, 1024, [&](i64 begin, i64 end) { add_up(a, begin, end); });
}
