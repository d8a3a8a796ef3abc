// Alpha blending of sorted splats. A splat visits only the blocks that its ellipse meets and that still pass light.
#include "cpu/blend.h"
#include "cpu/columns.h"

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

RECON_CPU_KERNEL(blend_backward, BlendArgs) {
    clear_slots(a);
    constexpr void (*kinds[2][2])(const BlendArgs&, i64, Shades*) = {
        {blend_tile_backward<COLOR_PLANES>, blend_tile_backward<GEOMETRY_PLANES>},
        {blend_tile_backward<COLOR_PLANES, true>, blend_tile_backward<GEOMETRY_PLANES, true>}};
    const bool has_facets = a.planes == SURFACE_PLANES;
    const auto run = has_facets ? blend_tile_backward<SURFACE_PLANES> : kinds[a.as_gsplat][a.planes == GEOMETRY_PLANES];
    parallel_for(Tile::count(a.tiles), 1, [&](i64 tile, i64) { run(a, tile, nullptr); });
    const auto add_up = has_facets ? add_up_pairs<ALL_MOMENTS> : add_up_pairs<MOMENTS>;
    parallel_for(a.tiles.count, 1024, [&](i64 begin, i64 end) { add_up(a, begin, end); });
}
