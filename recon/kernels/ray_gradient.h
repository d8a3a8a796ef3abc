// From samples' gradients to their rays': first to each sample's place in the grid, then to origins and directions.
#pragma once

#include "kernels/composite.h"

struct RayGradientArgs {
    GridArgs grid;
    SampleArgs samples;
    const float* origins;
    const float* directions;
    const float* log_density;
    const float* table;
    const float* d_log_density;  // (samples)
    const float* d_features;     // (samples, channels)
    const float* d_totals;       // (rays, RAY_TOTALS)
    float* d_places;             // (samples, 3) of scratch
    float* d_origins;            // (rays, 3)
    float* d_directions;         // (rays, 3)
    i64 channels;
    float near, far;
};

// The gradient of the trilinear interpolation of eight corners, by a sample's place in the grid.
RECON_FN void trilinear_slopes(const SampleArgs& samples, i64 i, const float* corners, float* slopes) {
    const float *fraction = samples.values + i * SAMPLE_SIZE + FX, scale = float(1 << samples.places[i * PLACE_SIZE + LEVEL]);
    RECON_EACH(axis, 3) {
        const int along = 4 >> axis, first = 4 >> (axis + 1) % 3, second = 4 >> (axis + 2) % 3;
        const float u = fraction[(axis + 1) % 3], v = fraction[(axis + 2) % 3];
        const auto rise = [&](int corner) { return corners[corner + along] - corners[corner]; };
        slopes[axis] = scale * ((1.f - u) * ((1.f - v) * rise(0) + v * rise(second)) + u * ((1.f - v) * rise(first) + v * rise(first + second)));
    }
}

// Takes gradients by places in one chart back to the ray.
struct ChartBackward {
    const float* chart;
    ChartRay<float> line;
    float unit[3], pace;  // a place moves along `unit`, by pace / w² for each unit of depth

    RECON_FN ChartBackward(const RayGradientArgs& a, i64 ray, const float* chart)
        : chart(chart), line(chart, a.origins + 3 * ray, a.directions + 3 * ray, a.near, a.far) {
        RECON_EACH(i, 3) unit[i] = line.slope[i] * line.base[3] - line.base[i] * line.slope[3];
        pace = square_root(dot3(unit, unit));
        RECON_EACH(i, 3) unit[i] /= pace;
    }

    RECON_FN float w(float depth) const { return line.base[3] + depth * line.slope[3]; }

    // For the place at a fixed depth. `sums` holds the origin's gradient and then the direction's.
    RECON_FN void add(float depth, const float* d_place, float* sums) const {
        const float inverse_w = 1.f / w(depth);
        float d_w = 0.f;
        RECON_EACH(i, 3) d_w -= d_place[i] * (line.base[i] + depth * line.slope[i]) * inverse_w;
        RECON_EACH(k, 3) {
            const float d_world = (d_place[0] * chart[k] + d_place[1] * chart[4 + k] + d_place[2] * chart[8 + k] + d_w * chart[12 + k]) * inverse_w;
            sums[k] += d_world, sums[3 + k] += d_world * depth;
        }
    }
};

// A sample keeps its distance in cells from where its ray enters the chart. So it follows the ray's own
// points only sideways, and slides along the ray as that entry does.
RECON_FN void add_ray_gradient(const RayGradientArgs& a, i64 ray) {
    const i64 first = a.samples.starts[ray], end = a.samples.starts[ray + 1];
    const float d_depth_sum = a.d_totals[ray * RAY_TOTALS + DEPTH_SUM];
    float sums[6] = {};
    i64 left = end - first;
    for (int chart = 0; chart < a.grid.chart_count && left > 0; ++chart) {
        const ChartBackward back(a, ray, a.grid.charts + chart * CHART_SIZE);
        const i64 before = left;
        float d_slide = 0.f, d_place[3];
        for (i64 i = first; i < end && back.line.first < back.line.last; ++i) {
            const float* sample = a.samples.values + i * SAMPLE_SIZE;
            const float depth = sample[SAMPLE_DEPTH], w = back.w(depth);
            if (!(depth >= back.line.first && depth < back.line.last)) continue;
            const float d_along = dot3(a.d_places + 3 * i, back.unit) + d_depth_sum * sample[SAMPLE_WEIGHT] * w * w / back.pace;
            RECON_EACH(k, 3) d_place[k] = a.d_places[3 * i + k] - d_along * back.unit[k];
            back.add(depth, d_place, sums);
            d_slide += d_along, --left;
        }
        if (left == before) continue;
        RECON_EACH(k, 3) d_place[k] = d_slide * (back.unit[k] - (k == back.line.entry_axis ? 1.f / back.unit[k] : 0.f));
        back.add(back.line.first, d_place, sums);
    }
    RECON_EACH(k, 3) a.d_origins[3 * ray + k] = sums[k], a.d_directions[3 * ray + k] = sums[3 + k];
}
