// Blends features, a chunk of channels in each thread's registers. A warp stages that chunk of a group of splats in shared memory.
#include "cuda/blend.cuh"
#include "kernels/features.h"

constexpr int CHUNK = WARP, GROUP = 16;

using Chunk = Row<float, CHUNK>;

// The features, less the background, of the splats that the warp meets: from channel `first` on, and zero past the last.
template <int PLANES> RECON_FN const Chunk* stage(const FeatureArgs& f, const Brush<PLANES>* brushes, u32 met, i64 first) {
    __shared__ Chunk staged[THREADS / WARP][GROUP];
    const i64 channel = first + lane_index();
    __syncwarp();  // every lane is done with the last group
    for_bits(met, [&](int k) {
        staged[warp_index()][k].at[lane_index()] = channel < f.channels ? f.table[f.rows[brushes[k].row] * f.channels + channel] - f.background[channel] : 0.f;
    });
    __syncwarp();
    return staged[warp_index()];
}

RECON_FN void load_gradients(const FeatureArgs& f, const Pixel* pixels, i64 first, Chunk* d_pixels) {
    RECON_EACH(i, PIXELS) RECON_EACH(c, CHUNK)
        d_pixels[i].at[c] = pixels[i].offset >= 0 && first + c < f.channels ? f.d_image[pixels[i].offset * f.channels + first + c] : 0.f;
}

RECON_FN float dot(const Chunk& a, const Chunk& b) {
    float sum = 0.f;
    RECON_EACH(c, CHUNK) sum += a.at[c] * b.at[c];
    return sum;
}

// Calls body(row of the table, features, weights) for the block's own chunk, on each splat that has weight in the warp's pixels.
template <class Body> RECON_FN void for_weights(const TileFeatureArgs& a, Pixel* pixels, Body body) {
    for_groups<COLOR_PLANES, GROUP>(a.blending, pixels, [&](const Brush<COLOR_PLANES>* brushes, u32 met) {
        const Chunk* features = stage(a.features, brushes, met, blockIdx.z * CHUNK);
        for_bits(met, [&](int k) {
            const Brush<COLOR_PLANES> brush = brushes[k];
            float weights[PIXELS];
            RECON_EACH(i, PIXELS)
                weights[i] = Blend<float, true>(pixels[i].u(brush), pixels[i].v(brush), brush.log_opacity, a.blending.min_transmittance, pixels[i].transmittance).weight;
            if (__any_sync(ALL_LANES, weights[0] + weights[1] > 0.f)) body(a.features.rows[brush.row], features[k], weights);
        });
    });
}

// A block for each tile and chunk.
extern "C" __global__ void __launch_bounds__(THREADS, 2) blend_features(const __grid_constant__ TileFeatureArgs a) {
    const FeatureArgs& f = a.features;
    const i64 first = blockIdx.z * CHUNK;
    Pixel pixels[PIXELS];
    Chunk sums[PIXELS] = {};
    RECON_EACH(i, PIXELS) pixels[i].start(a.blending, i);
    for_weights(a, pixels, [&](i64, const Chunk& features, const float* weights) {
        RECON_EACH(c, CHUNK) RECON_EACH(i, PIXELS) sums[i].at[c] += weights[i] * features.at[c];
    });
    RECON_EACH(i, PIXELS) RECON_EACH(c, CHUNK)
        if (pixels[i].offset >= 0 && first + c < f.channels) f.image[pixels[i].offset * f.channels + first + c] = sums[i].at[c] + f.background[first + c];
}

// Likewise. It also fills `behind`, for the next kernel.
extern "C" __global__ void __launch_bounds__(THREADS, 2) backward_to_features(const __grid_constant__ TileFeatureArgs a) {
    const FeatureArgs& f = a.features;
    const i64 first = blockIdx.z * CHUNK;
    Pixel pixels[PIXELS];
    Chunk d_pixels[PIXELS];
    float behind[PIXELS] = {};
    RECON_EACH(i, PIXELS) pixels[i].start(a.blending, i);
    load_gradients(f, pixels, first, d_pixels);
    for_weights(a, pixels, [&](i64 row, const Chunk& features, const float* weights) {
        float shares[CHUNK] = {};
        RECON_EACH(i, PIXELS) {
            behind[i] += weights[i] * dot(features, d_pixels[i]);
            RECON_EACH(c, CHUNK) shares[c] += weights[i] * d_pixels[i].at[c];
        }
        const float sum = transposed_sums<CHUNK>(shares);
        if (first + lane_index() < f.channels) atomicAdd(f.d_table + row * f.channels + first + lane_index(), sum);
    });
    RECON_EACH(i, PIXELS) if (pixels[i].offset >= 0) atomicAdd(a.behind + pixels[i].offset, behind[i]);
}

// A block a tile, since absolute gradients need the shade of all channels at once.
extern "C" __global__ void __launch_bounds__(THREADS, 2) backward_to_splats(const __grid_constant__ TileFeatureArgs a) {
    __shared__ float shades[GROUP][THREADS][PIXELS];
    BackwardPass<GEOMETRY_PLANES, true> pass(a.blending);
    RECON_EACH(i, PIXELS) if (pass.pixels[i].offset >= 0) pass.behind[i] += a.behind[pass.pixels[i].offset];
    for_groups<GEOMETRY_PLANES, GROUP>(a.blending, pass.pixels, [&](const Brush<GEOMETRY_PLANES>* brushes, u32 met) {
        for (i64 first = 0; first < a.features.channels; first += CHUNK) {
            const Chunk* features = stage(a.features, brushes, met, first);
            Chunk d_pixels[PIXELS];
            load_gradients(a.features, pass.pixels, first, d_pixels);
            for_bits(met, [&](int k) {
                RECON_EACH(i, PIXELS) shades[k][threadIdx.x][i] = (first ? shades[k][threadIdx.x][i] : 0.f) + dot(features[k], d_pixels[i]);
            });
        }
        for_bits(met, [&](int k) { pass.visit(a.blending, brushes[k], shades[k][threadIdx.x]); });
    });
}
