// Ray marching through a sparse voxel grid.
//
// The grid is made of cells, in bricks of 4³ that are the leaves of an octree. Each level halves the cells, and lengths
// are in those of level 0. Values live on the cells' corners, a row each. Space reaches the grid through up to seven
// projective charts, each owning a box of it, so a ray is at most seven straight segments.
#pragma once

#include "kernels/reduce.h"

constexpr int MAX_CHARTS = 7;
constexpr float MAX_LOG_DENSITY = 8.f, LONGEST_SEGMENT = 1e5f, NEVER = 3e38f;
constexpr float BRICK_END = 3.99999f, BRICK_DIAGONAL = 7.f;  // in its cells: the last place inside, and rounded up

// An entry of the tree is a number, and below it a level or BRANCH. The number is a brick's, or where a branch's eight
// entries begin, or in empty space minus the Chebyshev distance to the nearest brick.
constexpr int LEVEL_BITS = 4, BRANCH = 15;

enum ChartColumn { CHART_LOW = 16, CHART_HIGH = 19, CHART_SIZE = 22 };  // a 4 × 4 matrix, then the corners of its box
// The columns of a sample's two tables.
enum SamplePlace { CELL, RAY, SLAB, LEVEL, PLACE_SIZE };  // a slab is one layer of a level's bricks along x
enum SampleValue { FX, FY, FZ, SAMPLE_WEIGHT, LIGHT_LEFT, THICKNESS, PATH, SAMPLE_DEPTH, SAMPLE_SIZE };

struct GridArgs {
    const float* charts;     // (chart_count, CHART_SIZE)
    const i32* entries;      // one for each place of a brick on the top level, and then the branches'
    const u64* brick_cells;  // (bricks, 2): the mask of its cells, and the number of its first
    const i32* corners;      // (cells, 8): rows, with z changing fastest
    i64 chart_count, size[3], top_level, deepest;
    float nudge;  // a few units in the last place of any coordinate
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

// A ray in a chart's homogeneous coordinates, base + t·slope. It is inside the chart's box from `first` to `last`.
template <class F> struct ChartRay {
    F base[4], slope[4], first, last;
    F entry_axis = constant<F>(-1);  // of the face that it enters by; none if it starts inside

    RECON_FN ChartRay(const float* chart, const F* origin, const F* direction, float near, float far)
        : first(constant<F>(near)), last(constant<F>(far)) {
        RECON_EACH(i, 4) {
            const float* row = chart + 4 * i;
            base[i] = row[0] * origin[0] + row[1] * origin[1] + row[2] * origin[2] + row[3];
            slope[i] = row[0] * direction[0] + row[1] * direction[1] + row[2] * direction[2];
        }
        RECON_EACH(side, 6) {  // inside is where at_zero + t·rate ≥ 0
            const float sign = side < 3 ? 1.f : -1.f, limit = chart[CHART_LOW + side];
            const F at_zero = sign * (base[side % 3] - limit * base[3]), rate = sign * (slope[side % 3] - limit * slope[3]);
            const F crossing = -at_zero / rate;
            entry_axis = (rate > 0.f) & (crossing > first) ? constant<F>(side % 3) : entry_axis;
            first = rate > 0.f ? greater(crossing, first) : first;
            last = rate < 0.f ? lesser(crossing, last) : (rate > 0.f) | (at_zero >= 0.f) ? last : constant<F>(-1);
        }
    }
};

// The part of a ray in one chart: start + path·unit, for a path up to `length`.
template <class F> struct Segment {
    F start[3], unit[3], length;
    F t[2], inverse_w[2];  // at its ends; t[0] is NEVER if the ray misses the chart

    Segment() = default;

    RECON_FN explicit Segment(const ChartRay<F>& line) {
        t[0] = line.first, t[1] = line.last;
        RECON_EACH(end, 2) inverse_w[end] = 1.f / (line.base[3] + t[end] * line.slope[3]);
        RECON_EACH(i, 3) {
            start[i] = (line.base[i] + t[0] * line.slope[i]) * inverse_w[0];
            unit[i] = (line.base[i] + t[1] * line.slope[i]) * inverse_w[1] - start[i];
        }
        length = square_root(dot3(unit, unit));
        RECON_EACH(i, 3) unit[i] /= length;
        t[0] = (t[0] < t[1]) & (length > 0.f) & (length < LONGEST_SEGMENT) ? t[0] : constant<F>(NEVER);
    }

    // The ray parameter, which a projective chart spaces unevenly.
    RECON_FN F depth(F path) const {
        const F near = (length - path) * inverse_w[0], far = path * inverse_w[1];
        return (near * t[0] + far * t[1]) / (near + far);
    }
};

// The entry of the tree at a place inside the grid.
template <class F> RECON_FN auto entry_at(const GridArgs& grid, const F* place) {
    using I = decltype(truncated(F{}));
    int below = int(grid.deepest - grid.top_level);
    I brick[3], index = {};
    RECON_EACH(i, 3) {
        brick[i] = truncated(place[i] * (0.25f * float(1 << grid.deepest)));
        index = index * int(grid.size[i] << grid.top_level) + (brick[i] >> below);
    }
    I entry = gathered(grid.entries, index);
    while (below-- && lane_bits((entry & BRANCH) == BRANCH)) {
        const I octant = (brick[0] >> below & 1) << 2 | (brick[1] >> below & 1) << 1 | (brick[2] >> below & 1);
        index = (entry & BRANCH) == BRANCH ? (entry >> LEVEL_BITS) + octant : index;
        entry = gathered(grid.entries, index);
    }
    return entry;
}

RECON_FN float most_samples(const MarchArgs& a) { return BRICK_DIAGONAL / a.step + 1.f; }

// A segment's way from `path` on through one brick, or through one cube of empty space.
//
// On each level, samples lie at (k + offset) steps of that level's cells from the segment's start. Those inside a cell
// of their own level are taken.
template <class F> struct Crossing {
    using I = decltype(truncated(F{}));
    I brick, level, slab, samples;  // none in empty space
    F exit, first_path, spacing;
    F first[3], stride[3];  // of its samples, in the brick's cells

    RECON_FN Crossing(const MarchArgs& a, const F* start, const F* unit, F length, F offset, F path) {
        F place[3], low[3];
        RECON_EACH(i, 3) {  // nudged ahead, past the face that it may lie on
            const F nudged = start[i] + path * unit[i] + (unit[i] < 0.f ? constant<F>(-a.grid.nudge) : constant<F>(a.grid.nudge));
            place[i] = clamped(nudged, constant<F>(0), constant<F>(4 * a.grid.size[i] - a.grid.nudge));
        }
        const I entry = entry_at(a.grid, place);
        brick = entry >> LEVEL_BITS, level = entry & BRANCH;
        const F scale = from_bits((127 + level) << 23), side = from_bits((129 - level) << 23);
        const F reach = side * greater(to_floats(-1 - brick), constant<F>(0));
        exit = length;
        RECON_EACH(i, 3) {
            low[i] = side * to_floats(truncated(place[i] * 0.25f * scale));
            const F ahead = unit[i] < 0.f ? start[i] - low[i] + reach : low[i] + side + reach - start[i];
            exit = lesser(ahead / absolute(unit[i]), exit);
        }
        const F until = greater(exit, path);
        exit = exit > path ? exit : length;  // or else the ray has left the grid
        spacing = 0.25f * a.step * side;
        const F before = -round_down(offset - path / spacing);
        samples = brick < 0 ? I{} : truncated(lesser(-round_down(offset - until / spacing) - before, constant<F>(most_samples(a))));
        first_path = (before + offset) * spacing;
        RECON_EACH(i, 3) first[i] = (start[i] - low[i] + first_path * unit[i]) * scale, stride[i] = a.step * unit[i];
        slab = (int(a.grid.size[0]) << level) + truncated(low[0] * 0.25f * scale);
    }
};

// Which of a brick's cells holds sample k of a crossing, and where in that cell it lies.
template <class F> RECON_FN auto cell_bit(const F* first, const F* stride, float k, F* fractions) {
    decltype(truncated(F{})) bit = {};
    RECON_EACH(i, 3) {
        const F place = clamped(first[i] + k * stride[i], constant<F>(0), constant<F>(BRICK_END));
        bit = 4 * bit + truncated(place), fractions[i] = place - to_floats(truncated(place));
    }
    return bit;
}

// `brick` is a row of `brick_cells`, which has that bit.
RECON_FN i32 cell_number(const u64* brick, int bit) { return i32(brick[1]) + count_bits(brick[0] << (63 - bit)) - 1; }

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
