// How threads blend: a block a tile, a warp a quarter of it, and a thread two pixels.
// The block loads splats in batches, and each warp visits only those whose ellipse meets its quarter.
#pragma once

#include "cuda/warp.cuh"
#include "kernels/cuda_tiles.h"

constexpr int THREADS = 128, PIXELS = 2, QUARTER = TILE_SIDE / 2;

// A splat in its tile's coordinates.
template <int PLANES> struct alignas(16) Brush : Paint<float, PLANES> {
    float p, q, r, u0, v0, log_opacity;
    i32 row;
};

struct Pixel {
    float x, y, transmittance;  // from the tile's corner
    i64 offset;                 // in an image plane; -1 outside the image

    RECON_FN void start(const TileBlendArgs& a, int which) {
        const int column = warp_index() % 2 * QUARTER + lane_index() % QUARTER;
        const int row = warp_index() / 2 * QUARTER + lane_index() / QUARTER + which * (QUARTER / PIXELS);
        const i64 image_column = blockIdx.x * TILE_SIDE + column, image_row = blockIdx.y * TILE_SIDE + row;
        const bool inside = image_column < a.width && image_row < a.height;
        x = column + 0.5f, y = row + 0.5f, transmittance = inside;
        offset = inside ? image_row * a.width + image_column : -1;
    }

    template <int PLANES> RECON_FN float u(const Brush<PLANES>& brush) const { return fmaf(brush.p, x, fmaf(brush.q, y, -brush.u0)); }
    template <int PLANES> RECON_FN float v(const Brush<PLANES>& brush) const { return fmaf(brush.r, y, -brush.v0); }
};

// Returns a bit for each quarter of the tile that the splat meets.
template <int PLANES> RECON_FN u32 load_brush(const TileBlendArgs& a, i32 row, Brush<PLANES>& brush) {
    const auto loaded = load_row<SPLAT_SIZE>(a.splats, row);
    const float* splat = loaded.at;
    const float x = splat[X] - float(blockIdx.x * TILE_SIDE), y = splat[Y] - float(blockIdx.y * TILE_SIDE);
    Brush<PLANES> made = {{}, splat[P], splat[Q], splat[R], fmaf(splat[P], x, splat[Q] * y), splat[R] * y, splat[LOG_OPACITY], row};
    const auto facet = PLANES == SURFACE_PLANES ? load_row<FACET_SIZE>(a.facets, row) : Row<float, FACET_SIZE>{};
    made.mix(splat, facet.at, a.background);
    brush = made;

    u32 quarters = 0;
    RECON_EACH(down, 2) {
        float left, right;
        const float top = down * QUARTER + 0.5f - y;
        strip_extent(splat, top, top + (QUARTER - 1), left, right);
        RECON_EACH(across, 2) {
            const bool meets = x + right > across * QUARTER + 0.499f && x + left < (across + 1) * QUARTER - 0.499f;
            quarters |= u32(meets) << (2 * down + across);
        }
    }
    return quarters;
}

// Calls body(brushes, met) with whole warps, front to back, until no pixel passes light.
// `met` has a bit for each of the next GROUP brushes that meets the warp's quarter.
template <int PLANES, int GROUP, class Body> RECON_FN void for_groups(const TileBlendArgs& a, const Pixel* pixels, Body body) {
    __shared__ Brush<PLANES> brushes[THREADS];
    __shared__ u32 quarters[THREADS];
    const auto is_lit = [&] { return pixels[0].transmittance + pixels[1].transmittance > 0.f; };
    const i64 tile = i64(blockIdx.y) * gridDim.x + blockIdx.x;
    const u32 end = a.tile_starts[tile + 1];
    for (u32 first = a.tile_starts[tile]; first < end; first += THREADS) {
        if (!__syncthreads_or(is_lit())) return;  // also: every warp is done with the last batch
        const u32 pair = first + threadIdx.x;
        quarters[threadIdx.x] = pair < end ? load_brush(a, a.owners[pair], brushes[threadIdx.x]) : 0;
        __syncthreads();
        for (int group = 0; group < THREADS && first + group < end && __any_sync(ALL_LANES, is_lit()); group += GROUP) {
            const u32 met = __ballot_sync(ALL_LANES, lane_index() < GROUP && quarters[group + lane_index()] >> warp_index() & 1);
            if (met) body(brushes + group, met);
        }
    }
}

template <class Body> RECON_FN void for_bits(u32 bits, Body body) {
    for (; bits; bits &= bits - 1) body(__ffs(bits) - 1);
}

template <int PLANES, class Body> RECON_FN void for_brushes(const TileBlendArgs& a, const Pixel* pixels, Body body) {
    for_groups<PLANES, WARP>(a, pixels, [&](const Brush<PLANES>* brushes, u32 met) { for_bits(met, [&](int k) { body(brushes[k]); }); });
}

template <int PLANES, bool AS_GSPLAT> struct BackwardPass {
    static constexpr int SUMS = PLANES == SURFACE_PLANES ? int(ALL_MOMENTS) : PLANES == GEOMETRY_PLANES ? int(MOMENTS) : int(W_DEPTH);
    Pixel pixels[PIXELS];
    float d_pixels[PIXELS][PLANES] = {}, behind[PIXELS] = {};

    RECON_FN BackwardPass(const TileBlendArgs& a) {
        RECON_EACH(i, PIXELS) {
            pixels[i].start(a, i);
            if (pixels[i].offset >= 0) RECON_EACH(c, PLANES) {
                const i64 at = c * a.width * a.height + pixels[i].offset;
                start_backward<PLANES>(c, a.image[at], a.d_image[at], a.background, d_pixels[i][c], behind[i]);
            }
        }
    }

    // A warp sums the splat's moments over its 64 pixels, and adds them with one atomic instruction.
    RECON_FN void visit(const TileBlendArgs& a, const Brush<PLANES> brush, const float* feature_shades) {
        float moments[ALL_MOMENTS] = {}, weight = 0.f;
        RECON_EACH(i, PIXELS) {
            const float u = pixels[i].u(brush), v = pixels[i].v(brush);
            const Blend<float, AS_GSPLAT> turn(u, v, brush.log_opacity, a.min_transmittance, pixels[i].transmittance);
            if (turn.weight > 0.f) turn.backward(u, v, d_pixels[i], brush, behind[i], moments, feature_shades ? feature_shades + i : nullptr);
            weight += turn.weight;
        }
        if (!__any_sync(ALL_LANES, (AS_GSPLAT ? weight : moments[W]) > 0.f)) return;
        const float sum = transposed_sums<SUMS>(moments);
        if (lane_index() >= SUMS) return;
        const bool is_facets = SUMS > MOMENTS && lane_index() >= MOMENTS;
        atomicAdd(is_facets ? a.d_facets + i64(brush.row) * FACET_SIZE + (lane_index() - MOMENTS) : a.d_splats + i64(brush.row) * SPLAT_SIZE + lane_index(), sum);
    }
};
