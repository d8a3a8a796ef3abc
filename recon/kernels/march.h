// Ray marching through a sparse voxel grid.
//
// The grid is made of cells, in bricks of 4³. Values live on the cells' corners, a row each. Space reaches the grid
// through up to seven projective charts, each owning a box of cells, so a ray is at most seven straight segments.
#pragma once

#include "kernels/reduce.h"

constexpr int MAX_CHARTS = 7;
constexpr float MAX_LOG_DENSITY = 8.f;

enum ChartColumn { CHART_LOW = 16, CHART_HIGH = 19, CHART_SIZE = 22 };  // a 4 × 4 matrix, then the corners of its box
// The columns of a sample's two tables.
enum SamplePlace { CELL, RAY, SLAB, PLACE_SIZE };  // a slab is one layer of bricks along x
enum SampleValue { FX, FY, FZ, SAMPLE_WEIGHT, LIGHT_LEFT, THICKNESS, PATH, SAMPLE_DEPTH, SAMPLE_SIZE };

struct GridArgs {
    const float* charts;     // (chart_count, CHART_SIZE)
    const i32* bricks;       // (size): a brick's number, or minus the Chebyshev distance to the nearest one
    const u64* brick_cells;  // (bricks, 2): the mask of its cells, and the number of its first
    const i32* corners;      // (cells, 8): rows, with z changing fastest
    i64 chart_count, size[3];
};

struct SampleArgs {
    i32* places;    // (count, PLACE_SIZE), ray by ray from near to far
    float* values;  // (count, SAMPLE_SIZE)
    i64* starts;    // (rays + 1)
    i64 count, rays;
};

// A GPU's tables may be longer than this, since the host sizes them without waiting for it.
RECON_FN i64 samples_in_use(const SampleArgs& samples) { return samples.starts[samples.rays]; }

struct FitArgs {
    SampleArgs samples;  // whose `starts` hold each ray's count in [ray + 1] at first
    ScanArgs counts;
    float* weights;      // (rays): cleared where a ray does not fit
    i64* wanted;         // gains the number of samples, fitting or not
};

struct MarchArgs {
    GridArgs grid;
    const float* log_density;  // (rows), per cell length; null makes every cell clear
    const float* origins;      // (rays, 3)
    const float* directions;   // (rays, 3)
    const float* offsets;      // (rays): where in its first step a ray's first sample lies
    SampleArgs samples;
    SampleArgs pool;  // the CPU marches into this, in any order; `starts` has two entries a ray
    i64* pool_used;
    float near, far, step, min_alpha, min_transmittance;
};

// Sample k of a segment lies at start + (k + offset)·stride, for k below `count`.
struct Segment {
    float start[3], stride[3], steps;
    float t[2], inverse_w[2];
    int count;

    // The ray parameter at a share of the way, which a projective chart spaces unevenly.
    template <class F> RECON_FN F depth(F position) const {
        const F share = position / steps, near = (1.f - share) * inverse_w[0], far = share * inverse_w[1];
        return (near * t[0] + far * t[1]) / (near + far);
    }
};

// A ray in a chart's homogeneous coordinates, base + t·slope. It is inside the chart's box from `first` to `last`.
struct ChartRay {
    float base[4], slope[4], first, last;
    int entry_axis = -1;  // of the face that it enters by; none if it starts inside

    RECON_FN ChartRay(const float* chart, const float* origin, const float* direction, float near, float far) : first(near), last(far) {
        RECON_EACH(i, 4) {
            base[i] = dot3(chart + 4 * i, origin) + chart[4 * i + 3];
            slope[i] = dot3(chart + 4 * i, direction);
        }
        RECON_EACH(side, 6) {  // inside is where at_zero + t·rate ≥ 0
            const float sign = side < 3 ? 1.f : -1.f, limit = chart[CHART_LOW + side];
            const float at_zero = sign * (base[side % 3] - limit * base[3]), rate = sign * (slope[side % 3] - limit * slope[3]);
            const float crossing = -at_zero / rate;
            entry_axis = rate > 0.f && crossing > first ? side % 3 : entry_axis;
            first = rate > 0.f ? greater(crossing, first) : first;
            last = rate < 0.f ? lesser(crossing, last) : rate > 0.f || at_zero >= 0.f ? last : -1.f;
        }
    }
};

RECON_FN bool clip_to_chart(const MarchArgs& a, i64 ray, const float* chart, Segment& segment) {
    const ChartRay line(chart, a.origins + 3 * ray, a.directions + 3 * ray, a.near, a.far);
    const float *base = line.base, *slope = line.slope, first = line.first, last = line.last;
    if (!(first < last)) return false;
    segment.t[0] = first, segment.t[1] = last;
    RECON_EACH(end, 2) segment.inverse_w[end] = 1.f / (base[3] + segment.t[end] * slope[3]);
    RECON_EACH(i, 3) {
        segment.start[i] = (base[i] + first * slope[i]) * segment.inverse_w[0];
        segment.stride[i] = (base[i] + last * slope[i]) * segment.inverse_w[1] - segment.start[i];
    }
    segment.steps = square_root(dot3(segment.stride, segment.stride)) / a.step;
    if (!(segment.steps > 0.f && segment.steps < 1e6f)) return false;
    RECON_EACH(i, 3) segment.stride[i] /= segment.steps;
    segment.count = -int(round_down(a.offsets[ray] - segment.steps));
    return true;
}

// Fills `segments` from near to far, and returns how many there are.
RECON_FN int ray_segments(const MarchArgs& a, i64 ray, Segment* segments) {
    int count = 0;
    for (int chart = 0; chart < a.grid.chart_count; ++chart) {
        Segment segment;
        if (!clip_to_chart(a, ray, a.grid.charts + chart * CHART_SIZE, segment)) continue;
        int place = count++;
        for (; place && segments[place - 1].t[0] > segment.t[0]; --place) segments[place] = segments[place - 1];
        segments[place] = segment;
    }
    return count;
}

// Keeps a coordinate along one axis inside the grid, whatever the input.
template <class F> RECON_FN F inside_grid(const GridArgs& grid, F coordinate, int axis) {
    return clamped(coordinate, constant<F>(0), constant<F>(4 * grid.size[axis] - 1e-3f));
}

template <class F> RECON_FN F grid_coordinate(const GridArgs& grid, const Segment& segment, F position, int axis) {
    return inside_grid(grid, segment.start[axis] + position * segment.stride[axis], axis);
}

template <class I> RECON_FN I brick_index(const GridArgs& grid, const I* cell) {
    return ((cell[0] >> 2) * int(grid.size[1]) + (cell[1] >> 2)) * int(grid.size[2]) + (cell[2] >> 2);
}

template <class I> RECON_FN I cell_bit(const I* cell) { return (cell[0] & 3) << 4 | (cell[1] & 3) << 2 | (cell[2] & 3); }

// How many more steps stay inside the empty cube around a point whose nearest brick is `distance` bricks away.
template <class F> RECON_FN F empty_steps(const F* point, const F* stride, const F* inverse_stride, F distance) {
    F steps = constant<F>(1e6f);
    RECON_EACH(i, 3) {
        const F inside = point[i] - 4.f * round_down(0.25f * point[i]);
        steps = lesser((4.f * (distance - 1.f) + (stride[i] > 0.f ? 4.f - inside : inside)) * inverse_stride[i], steps);
    }
    return round_down(greater(steps - 0.01f, constant<F>(0)));
}

template <class F> RECON_FN void trilinear_weights(const F* fraction, F* weights) {
    RECON_EACH(corner, 8) {
        weights[corner] = (corner & 4 ? fraction[0] : 1.f - fraction[0]) * (corner & 2 ? fraction[1] : 1.f - fraction[1]) *
                          (corner & 1 ? fraction[2] : 1.f - fraction[2]);
    }
}

// Post-activation: the optical thickness of one step, from the interpolated log density.
template <class F> RECON_FN F step_thickness(F log_density, float step) {
    return step * power_of_two(LOG2_E * lesser(log_density, constant<F>(MAX_LOG_DENSITY)));
}

template <class F> RECON_FN F alpha_of(F thickness) {
    const F series = thickness * (1.f - thickness * (0.5f - thickness * (1.f / 6)));  // 1 − e⁻ˣ cancels near 0
    return thickness < 0.02f ? series : 1.f - power_of_two(-LOG2_E * thickness);
}
