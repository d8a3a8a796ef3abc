// The two ends of a voxel training step: drawing rays from the photos, and their losses.
#pragma once

#include "kernels/composite.h"

constexpr int BLOCK_SIDE = 8, BLOCK_PIXELS = BLOCK_SIDE * BLOCK_SIDE;

struct DrawArgs {
    const double* cumulative;    // (blocks): the running sum of their chances
    const float* block_weights;  // (blocks)
    const i32* pixels;           // (blocks, BLOCK_PIXELS): packed RGBA
    const u64* valid;            // (blocks): a bit a pixel
    const i32* cameras;          // (blocks, 2): a row of `poses` and one of `planes`
    const float* poses;          // (views, 3, 4)
    const float* planes;         // (rows, 3, 2): (x/z, y/z) at a block's first pixel, and its change by column and by row
    const float* uniform;        // (2, rays) in [0, 1): the place in the stratum, and the pixel
    i64* blocks;                 // (rays)
    float* origins;              // (rays, 3)
    float* directions;           // (rays, 3)
    float* colors;               // (rays, 4)
    float* weights;              // (rays)
    i64 rays, block_count;
};

RECON_FN double stratum_of(const DrawArgs& a, i64 ray) {
    return (double(ray) + a.uniform[ray]) * (a.cumulative[a.block_count - 1] / double(a.rays));
}

// One level of a binary search for the first block whose running sum reaches `stratum`. It lies in [first, first + span).
RECON_FN i64 narrowed(const DrawArgs& a, double stratum, i64 first, i64 span) {
    return first + span / 2 * (a.cumulative[first + span / 2 - 1] < stratum);
}

RECON_FN int pixel_of(const DrawArgs& a, i64 ray) { return int(a.uniform[a.rays + ray] * BLOCK_PIXELS) & (BLOCK_PIXELS - 1); }

RECON_FN void write_ray(const DrawArgs& a, i64 ray, i64 block) {
    const int pixel = pixel_of(a, ray);
    const u32 packed = u32(a.pixels[block * BLOCK_PIXELS + pixel]);
    const float *pose = a.poses + 12 * i64(a.cameras[2 * block]), *plane = a.planes + 6 * i64(a.cameras[2 * block + 1]);
    float local[3] = {0.f, 0.f, 1.f};
    RECON_EACH(i, 2) local[i] = plane[i] + plane[2 + i] * float(pixel % BLOCK_SIDE) + plane[4 + i] * float(pixel / BLOCK_SIDE);
    RECON_EACH(i, 3) {
        a.origins[3 * ray + i] = pose[4 * i + 3];
        a.directions[3 * ray + i] = dot3(pose + 4 * i, local);
    }
    RECON_EACH(c, 4) a.colors[4 * ray + c] = float(packed >> 8 * c & 255) / 255.f;
    a.weights[ray] = a.valid[block] >> pixel & 1 ? a.block_weights[block] : 0.f;
    a.blocks[ray] = block;
}

struct RayLossArgs {
    const float* color;       // (rays, 3), premultiplied
    const float* totals;      // (rays, RAY_TOTALS)
    const float* colors;      // (rays, 4): the photos' straight RGBA
    const float* weights;     // (rays)
    const float* background;  // (rays, 3) with a stride of 3, or (3) with a stride of 0
    float* errors;            // (rays)
    float* terms;             // (3, rays): each ray's part of the squared error, the entropy and the distortion
    float* d_color;           // (rays, 3)
    float* d_totals;          // (rays, RAY_TOTALS)
    float* targets;           // (rays, 4)
    i64 rays, background_stride;
    float entropy, point_color, distortion;
};

RECON_FN void write_ray_losses(const RayLossArgs& a, i64 ray) {
    const float *photo = a.colors + 4 * ray, *background = a.background + a.background_stride * ray;
    const float share = a.weights[ray] / float(a.rays), alpha = a.totals[ray * RAY_TOTALS + ALPHA];
    const float sure = clamped(alpha, 1e-4f, 1.f - 1e-4f), log_opaque = LN_2 * log_two(sure), log_clear = LN_2 * log_two(1.f - sure);
    float error = 0.f, d_totals[RAY_TOTALS] = {};
    d_totals[ALPHA] = (log_clear - log_opaque) * share * a.entropy;
    d_totals[DISTORTION] = share * a.distortion;
    RECON_EACH(c, 3) {
        const float difference = a.color[3 * ray + c] - photo[3] * photo[c] + (photo[3] - alpha) * background[c];
        const float d_color = a.d_color[3 * ray + c] = difference * share * (2.f / 3);
        error += difference * difference * (1.f / 3);
        d_totals[ALPHA] -= d_color * background[c];
        a.targets[4 * ray + c] = photo[c];
    }
    a.targets[4 * ray + 3] = photo[3] * share * a.point_color;
    RECON_EACH(k, RAY_TOTALS) a.d_totals[ray * RAY_TOTALS + k] = d_totals[k];
    a.errors[ray] = error;
    a.terms[ray] = share * error;
    a.terms[a.rays + ray] = -share * a.entropy * (log_clear + sure * (log_opaque - log_clear));
    a.terms[2 * a.rays + ray] = d_totals[DISTORTION] * a.totals[ray * RAY_TOTALS + DISTORTION];
}
