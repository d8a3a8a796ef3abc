// The GPU's tile lists. A pair is one splat in one tile that its ellipse meets.
#pragma once

#include "kernels/splat.h"

constexpr int TILE_SIDE = 16;

struct PairArgs {
    const float* splats;  // (count, SPLAT_SIZE)
    i32* tile_counts;     // (tiles): zero before the pairs are counted, and again once they are listed
    i32* tile_starts;     // (tiles + 1)
    i64* most_pairs;      // rises to their number, fitting or not
    i32* ticket;
    u64* keys;    // (room) of scratch: depth and splat. Null while counting
    i32* owners;  // (room): each pair's splat, by tile and then by depth
    i64 count, width, height, tiles, room;
};

struct TileBlendArgs {
    const float* splats;
    const float* facets;     // null, or (count, FACET_SIZE)
    const i32* tile_starts;  // (tiles + 1)
    const i32* owners;       // (pairs), by tile and then by depth
    float* image;            // (planes, height, width)
    const float* d_image;    // the rest is for the backward pass
    float* d_splats;         // (count, SPLAT_SIZE): zero at first, then moments, then gradients
    float* d_facets;         // (count, FACET_SIZE): likewise
    bool* seen;              // (count)
    i64 count, width, height, as_gsplat;
    float background[3], min_transmittance;
};
