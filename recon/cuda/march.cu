// Finds each ray's samples, a thread a ray.
#include "cuda/reduce.cuh"
#include "kernels/march.h"

constexpr int THREADS = 128;

// The nearest of a ray's segments in the charts that are left, which it takes from them.
RECON_FN Segment<float> next_segment(const MarchArgs& a, i64 ray, u32& charts_left) {
    Segment<float> nearest = {};
    nearest.t[0] = NEVER;
    u32 taken = 0;
    for (u32 others = charts_left; others; others &= others - 1) {
        const int chart = __ffs(others) - 1;
        const Segment<float> segment(ChartRay<float>(a.grid.charts + chart * CHART_SIZE, a.origins + 3 * ray, a.directions + 3 * ray, a.near, a.far));
        if (segment.t[0] == NEVER) charts_left ^= 1 << chart;
        if (segment.t[0] < nearest.t[0]) nearest = segment, taken = 1 << chart;
    }
    charts_left ^= taken;
    return nearest;
}

RECON_FN float thickness_at(const MarchArgs& a, int cell, const float* fraction) {
    const auto corners = load_row<8>(a.grid.corners, cell);
    float weights[8], log_density = 0.f;
    trilinear_weights(fraction, weights);
    RECON_EACH(corner, 8) log_density += weights[corner] * __ldg(a.log_density + corners.at[corner]);
    return step_thickness(log_density, a.step);
}

// Runs twice. With no room for samples, it leaves each ray's count in starts[ray + 1]; once those are summed, it
// writes the samples. Both runs execute the same instructions, so they find the same samples.
extern "C" __global__ void __launch_bounds__(THREADS, 4) march(const __grid_constant__ MarchArgs a) {
    const i64 ray = thread_number();
    if (ray >= a.samples.rays) return;
    const bool writes = a.samples.count > 0;
    const i64 first = writes ? a.samples.starts[ray] : 0;
    const int room = writes ? int(a.samples.starts[ray + 1] - first) : 0;
    if (writes && !room) return;

    const float offset = a.offsets[ray];
    float light = 1.f, path_before = 0.f;
    int found = 0;
    for (u32 charts_left = (1 << a.grid.chart_count) - 1; charts_left && light >= a.min_transmittance;) {
        const Segment<float> segment = next_segment(a, ray, charts_left);
        for (float reached = 0.f; reached < segment.length && light >= a.min_transmittance;) {
            const Crossing<float> crossing(a, segment.start, segment.unit, segment.length, offset, reached);
            reached = crossing.exit;
            for (int k = 0; k < crossing.samples && light >= a.min_transmittance; ++k) {
                Row<float, SAMPLE_SIZE> sample = {};
                const auto brick = load_row<2>(a.grid.brick_cells, crossing.brick);
                const int bit = cell_bit(crossing.first, crossing.stride, float(k), sample.at + FX);
                if (!(brick.at[0] >> bit & 1)) continue;
                const Row<i32, PLACE_SIZE> place = {{cell_number(brick.at, bit), i32(ray), crossing.slab, crossing.level}};
                if (a.log_density) sample.at[THICKNESS] = thickness_at(a, place.at[CELL], sample.at + FX);
                const float alpha = alpha_of(sample.at[THICKNESS]), path = crossing.first_path + float(k) * crossing.spacing;
                if (!(alpha >= a.min_alpha)) continue;
                sample.at[SAMPLE_WEIGHT] = light * alpha;
                sample.at[LIGHT_LEFT] = light *= 1.f - alpha;
                sample.at[PATH] = path_before + path;
                sample.at[SAMPLE_DEPTH] = segment.depth(path);
                if (found < room) store_row(a.samples.values, first + found, sample), store_row(a.samples.places, first + found, place);
                ++found;
            }
        }
        path_before += segment.length;
    }
    if (!writes) a.samples.starts[ray + 1] = found;
}

extern "C" __global__ void __launch_bounds__(SCAN_BLOCK, 2) sum_counts(const __grid_constant__ FitArgs a) {
    scan(a.counts, thread_number() < a.samples.rays ? a.samples.starts[thread_number() + 1] : 0);
}

// The rays from the first that overflows the tables get no samples and no weight, so that nothing is learnt from them.
extern "C" __global__ void __launch_bounds__(THREADS, 4) fit_rays(const __grid_constant__ FitArgs a) {
    const i64 end = thread_number();
    if (end > a.samples.rays) return;
    if (end == a.samples.rays) *a.wanted += sum_before(a.counts, end);
    i64 fitting = end;  // how many of the rays before `end`
    if (sum_before(a.counts, end) > a.samples.count) {
        a.weights[end - 1] = 0.f;
        fitting = 0;
        for (i64 span = end; span > 1; span -= span / 2) fitting += span / 2 * (sum_before(a.counts, fitting + span / 2) <= a.samples.count);
    }
    a.samples.starts[end] = sum_before(a.counts, fitting);
}
