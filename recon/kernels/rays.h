// Draws rays from the photos, and records their errors.
#pragma once

#include "kernels/common.h"

constexpr int BLOCK_SIDE = 8, BLOCK_PIXELS = BLOCK_SIDE * BLOCK_SIDE;
constexpr int SKY_TERMS = 9;

struct DrawArgs {
    const double* cumulative;    // (blocks): the running sum of their chances
    const float* block_weights;  // (blocks)
    const i32* pixels;           // (blocks, BLOCK_PIXELS): packed RGBA
    const u64* valid;            // (blocks): a bit a pixel
    const i32* cameras;          // (blocks, 2): its view, and a row of `planes`
    const float* poses;          // (views, 3, 4)
    const float* planes;         // (rows, 4, 2): (x/z, y/z) at a block's first pixel, its change by column and by row, and that pixel
    const float* sky;            // (SKY_TERMS, 3), or null
    i64* blocks;                 // (rays)
    i64* views;                  // (rays)
    float* centres;              // (rays, 2): of their pixels
    float* origins;              // (rays, 3)
    float* directions;           // (rays, 3)
    float* colors;               // (rays, 4)
    float* weights;              // (rays)
    float* targets;              // (rays, 4): RGB, and how strongly the ray's samples are drawn to it
    float* coverage;             // (rays, 2): how many pixels it stands for beside the mean ray, and their area at a depth of 1
    float* offsets;              // (rays) in [0, 1)
    float* backgrounds;          // (rays, 3) of the sky's colours or else random ones, or null
    i64 rays, block_count, seed;
    float pull;
};

enum RayNumber { IN_STRATUM, PIXEL, OFFSET, BACKGROUND, RAY_NUMBERS = 8 };

// In [0, 1): the top bits of the SplitMix64 generator, which can start anywhere in its sequence.
RECON_FN float uniform(const DrawArgs& a, i64 ray, int number) {
    u64 bits = u64(a.seed) + u64(ray * RAY_NUMBERS + number) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return float(int(bits >> 40)) * (1.f / (1 << 24));
}

RECON_FN double stratum_of(const DrawArgs& a, i64 ray) {
    return (double(ray) + uniform(a, ray, IN_STRATUM)) * (a.cumulative[a.block_count - 1] / double(a.rays));
}

// One level of a binary search for the first block whose running sum reaches `stratum`. It lies in [first, first + span).
RECON_FN i64 narrowed(const DrawArgs& a, double stratum, i64 first, i64 span) {
    return first + span / 2 * (a.cumulative[first + span / 2 - 1] < stratum);
}

RECON_FN int pixel_of(const DrawArgs& a, i64 ray) { return int(uniform(a, ray, PIXEL) * BLOCK_PIXELS); }

// A quadratic in the unit direction.
RECON_FN void write_sky(const float* sky, const float* direction, float* color) {
    const float scale = 1.f / square_root(dot3(direction, direction));
    const float x = scale * direction[0], y = scale * direction[1], z = scale * direction[2];
    const float terms[SKY_TERMS] = {1.f, x, y, z, x * y, y * z, z * x, x * x - y * y, z * z};
    RECON_EACH(c, 3) {
        float sum = 0.f;
        RECON_EACH(k, SKY_TERMS) sum += terms[k] * sky[3 * k + c];
        color[c] = clamped(sum, 0.f, 1.f);
    }
}

RECON_FN void write_ray(const DrawArgs& a, i64 ray, i64 block) {
    const int pixel = pixel_of(a, ray);
    const u32 packed = u32(a.pixels[block * BLOCK_PIXELS + pixel]);
    const float *pose = a.poses + 12 * i64(a.cameras[2 * block]), *plane = a.planes + 8 * i64(a.cameras[2 * block + 1]);
    float local[3] = {0.f, 0.f, 1.f};
    RECON_EACH(i, 2) local[i] = plane[i] + plane[2 + i] * float(pixel % BLOCK_SIDE) + plane[4 + i] * float(pixel / BLOCK_SIDE);
    RECON_EACH(i, 3) {
        a.origins[3 * ray + i] = pose[4 * i + 3];
        a.directions[3 * ray + i] = dot3(pose + 4 * i, local);
    }
    RECON_EACH(c, 4) a.colors[4 * ray + c] = float(packed >> 8 * c & 255) / 255.f;
    a.weights[ray] = a.valid[block] >> pixel & 1 ? a.block_weights[block] : 0.f;
    RECON_EACH(c, 4) a.targets[4 * ray + c] = a.colors[4 * ray + c];
    a.targets[4 * ray + 3] = a.targets[4 * ray + 3] * (a.weights[ray] / float(a.rays)) * a.pull;
    const float chance = float(a.cumulative[block] - (block ? a.cumulative[block - 1] : 0.));
    a.coverage[2 * ray] = a.weights[ray] > 0.f ? 1.f / chance : 0.f;
    a.coverage[2 * ray + 1] = a.coverage[2 * ray] * absolute(plane[2] * plane[5] - plane[3] * plane[4]);
    a.offsets[ray] = uniform(a, ray, OFFSET);
    if (a.sky) write_sky(a.sky, a.directions + 3 * ray, a.backgrounds + 3 * ray);
    else if (a.backgrounds) RECON_EACH(c, 3) a.backgrounds[3 * ray + c] = uniform(a, ray, BACKGROUND + c);
    a.blocks[ray] = block;
    a.views[ray] = a.cameras[2 * block];
    RECON_EACH(i, 2) a.centres[2 * ray + i] = plane[6 + i] + float(i ? pixel / BLOCK_SIDE : pixel % BLOCK_SIDE);
}

struct RecordArgs {
    const i64* blocks;     // (rays)
    const float* weights;  // (rays)
    const float* errors;   // (rays)
    float* news;           // (2, blocks): gains each used ray's error, and 1
    i64 rays, block_count;
};

// `add(total, value)` is atomic on a GPU. An error that is not finite counts as none.
template <class Add> RECON_FN void record_error(const RecordArgs& a, i64 ray, Add add) {
    if (!(a.weights[ray] > 0.f)) return;
    add(a.news + a.blocks[ray], a.errors[ray] < 3e38f ? a.errors[ray] : 0.f);
    add(a.news + a.block_count + a.blocks[ray], 1.f);
}
