// From samples to rays and back: interpolation, compositing, the regularisers, and the scatter of gradients.
#pragma once

#include "kernels/march.h"
#include "kernels/totals.h"

struct InterpolateArgs {
    SampleArgs samples;
    const i32* corners;
    const float* table;  // (rows, channels)
    float* features;     // (samples, channels)
    i64 channels;
};

struct CompositeArgs {
    SampleArgs samples;
    const float* features;  // (samples, channels)
    float* sums;            // (rays, channels), weighted
    float* totals;          // (rays, RAY_TOTALS)
    i64 channels;
    // The rest is for the backward pass.
    const float* d_sums;    // (rays, d_channels); the other channels have no gradient
    i64 d_channels;
    const float* d_totals;  // the path sum takes no gradient
    const float* targets;   // null, or (rays, 4): a colour, and the weight of each sample's own squared error
    float* d_features;
    float* d_log_density;  // (samples)
};

// For a colour that is shaded once a ray, from the sum of its features.
struct PremultiplyArgs {
    const float* shades;  // (rays, 4)
    const float* totals;  // (rays, RAY_TOTALS)
    float* color;         // (rays, 3)
    const float* d_color;
    const float* d_totals;
    float* d_shades;
    float* d_all_totals;  // with the colour's part
    i64 rays;
};

RECON_FN void premultiply_ray(const PremultiplyArgs& a, i64 ray) {
    RECON_EACH(c, 3) a.color[3 * ray + c] = a.shades[4 * ray + c] * a.totals[ray * RAY_TOTALS + ALPHA];
}

RECON_FN void premultiply_ray_backward(const PremultiplyArgs& a, i64 ray) {
    RECON_EACH(c, 4) a.d_shades[4 * ray + c] = c < 3 ? a.d_color[3 * ray + c] * a.totals[ray * RAY_TOTALS + ALPHA] : 0.f;
    RECON_EACH(k, RAY_TOTALS) a.d_all_totals[ray * RAY_TOTALS + k] = a.d_totals[ray * RAY_TOTALS + k];
    a.d_all_totals[ray * RAY_TOTALS + ALPHA] += dot3(a.d_color + 3 * ray, a.shades + 4 * ray);
}

struct ThinArgs {
    SampleArgs samples;
    SampleArgs thinned;      // with room for all, as in the tables below
    const float* gradients;  // (samples, gradient_width)
    const float* features;   // (samples, feature_width)
    const float* d_log_density;
    float* kept_d_log_density;  // these two, and the samples' weights, are divided by their chance
    float* kept_gradients;
    float* kept_features;
    i64* kept;        // the CPU's scratch: (samples)
    ScanArgs counts;  // a GPU's
    i64 gradient_width, feature_width;
    float marks;  // in all of a ray's light
};

RECON_FN bool is_kept(const ThinArgs& a, i64 i) {
    const float* sample = a.samples.values + i * SAMPLE_SIZE;
    const float phase = float(a.samples.places[i * PLACE_SIZE + RAY] * 159 & 255) / 256;  // by the golden ratio
    const float light = sample[LIGHT_LEFT] * a.marks + phase;
    return light - float(int(light)) + sample[SAMPLE_WEIGHT] * a.marks >= 1.f;
}

// `copy(to, from, size, gain)` moves a row whose size is a multiple of four.
template <class Copy> RECON_FN void keep_sample(const ThinArgs& a, i64 i, i64 to, Copy copy) {
    const float* sample = a.samples.values + i * SAMPLE_SIZE;
    const float gain = 1.f / lesser(sample[SAMPLE_WEIGHT] * a.marks, 1.f);
    RECON_EACH(k, PLACE_SIZE) a.thinned.places[to * PLACE_SIZE + k] = a.samples.places[i * PLACE_SIZE + k];
    copy(a.thinned.values + to * SAMPLE_SIZE, sample, SAMPLE_SIZE, 1.f);
    a.thinned.values[to * SAMPLE_SIZE + SAMPLE_WEIGHT] *= gain;
    a.kept_d_log_density[to] = gain * a.d_log_density[i];
    copy(a.kept_gradients + to * a.gradient_width, a.gradients + i * a.gradient_width, a.gradient_width, gain);
    copy(a.kept_features + to * a.feature_width, a.features + i * a.feature_width, a.feature_width, 1.f);
}

// What rays have told of a cell. Each sample adds its weight, and that times these of the photos' pixels that its ray
// stands for, their squared error, their number, and their area at its depth.
enum Tally { USAGE, MISFIT, PIXELS, AREA, TALLY_SIZE };

struct ScatterArgs {
    SampleArgs samples;
    const i32* corners;
    const float* d_log_density;  // (samples)
    const float* d_features;     // (samples, channels), or null
    float* density_gradient;     // (rows), added to
    float* feature_gradient;     // (rows, channels), added to
    bool* touched;               // (rows), or null
    float* tallies;              // (cells, TALLY_SIZE), added to; or null
    const float* errors;         // (rays); these two are read for the tallies
    const float* coverage;       // (rays, 2), as in rays.h
    const float* log_density;    // these two are read for total variation
    const float* table;
    i32* order;  // the CPU's scratch: (samples), (slabs + 1) and (slices, slabs)
    i32* slab_starts;
    i32* histograms;
    i64 channels, slabs, slices;
    float density_variation, feature_variation;  // the CPU is given each sample's share
};

RECON_FN void sample_tallies(const ScatterArgs& a, i64 i, float* tallies) {
    const i64 ray = a.samples.places[i * PLACE_SIZE + RAY];
    const float weight = a.samples.values[i * SAMPLE_SIZE + SAMPLE_WEIGHT], depth = a.samples.values[i * SAMPLE_SIZE + SAMPLE_DEPTH];
    tallies[USAGE] = weight;
    tallies[PIXELS] = weight * a.coverage[2 * ray];
    tallies[MISFIT] = a.errors[ray] < NEVER ? tallies[PIXELS] * a.errors[ray] : 0.f;
    tallies[AREA] = weight * a.coverage[2 * ray + 1] * depth * depth;
}

// The rows of a mask that are set, in order. The mask is cleared.
struct TouchedArgs {
    bool* touched;
    i64* rows;
    i64* run_totals;  // the CPU's scratch: (runs + 1)
    i64 count, run_length;
};

// The distortion loss of Mip-NeRF 360 between samples, Σᵢⱼ wᵢwⱼ|sᵢ − sⱼ|, in linear time by running sums.
RECON_FN void add_to_totals(const float* sample, float* totals) {
    const float weight = sample[SAMPLE_WEIGHT];
    totals[DISTORTION] += weight * 2.f * (sample[PATH] * totals[ALPHA] - totals[PATH_SUM]);
    totals[ALPHA] += weight;
    totals[DEPTH_SUM] += weight * sample[SAMPLE_DEPTH];
    totals[PATH_SUM] += weight * sample[PATH];
}

// Walks one ray's samples from far to near.
struct RayBackward {
    float alpha_behind = 0.f, path_behind = 0.f, loss_behind = 0.f;

    // `d_weight` is what reaches the sample's weight through the features. Returns dL/d(log density).
    RECON_FN float next(const float* sample, float d_weight, const float* totals, const float* d_totals) {
        const float weight = sample[SAMPLE_WEIGHT], path = sample[PATH];
        const float spread = path * (totals[ALPHA] - 2.f * alpha_behind) + 2.f * path_behind - totals[PATH_SUM];
        d_weight += d_totals[ALPHA] + d_totals[DEPTH_SUM] * sample[SAMPLE_DEPTH] + d_totals[DISTORTION] * 2.f * spread;
        const float gradient = sample[THICKNESS] * (sample[LIGHT_LEFT] * d_weight - loss_behind);
        alpha_behind += weight;
        path_behind += weight * path;
        loss_behind += weight * d_weight;
        return gradient;
    }
};

// Total variation acts along the three edges at a sampled cell's first corner, through a Huber loss.
template <class F> RECON_FN F variation_slope(F first, F neighbour) {
    return clamped(first - neighbour, constant<F>(-1), constant<F>(1));
}
