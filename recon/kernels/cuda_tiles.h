// The GPU's tile lists. A pair is one splat in one tile that its ellipse meets.
#pragma once

#include "kernels/splat.h"

constexpr int TILE_SIDE = 16;

struct PairArgs {
    const float* splats;  // (count, SPLAT_SIZE)
    i32* tile_counts;     // (count)
    i32* depth_keys;      // (count)
    const i64* order;     // (count): the splats by depth. The rest is for listing the pairs
    const i64* ends;      // (count): the running sum of their tile counts
    u8* tile_keys;        // (pairs) integers of `key_bytes`, which is 2 or 4
    i32* owners;          // (pairs): each pair's splat
    i64 count, width, height, key_bytes;
};

struct TileBlendArgs {
    const float* splats;
    const i32* tile_starts;  // (tiles + 1)
    const i32* owners;       // (pairs), by tile and then by depth
    float* image;            // (planes, height, width)
    const float* d_image;    // the rest is for the backward pass
    float* d_splats;         // (count, SPLAT_SIZE): zero at first, then moments, then gradients
    bool* seen;              // (count)
    i64 count, width, height, as_gsplat;
    float background[5], min_transmittance;  // zero behind alpha and depth
};
