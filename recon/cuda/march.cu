// Finds each ray's samples. A warp takes 32 steps of one ray at once, and packs those that it keeps by a ballot.
#include "cuda/reduce.cuh"
#include "kernels/march.h"

constexpr int THREADS = 128;

// A lane clips the ray to a chart. Fills `segments` from near to far, and returns how many there are.
RECON_FN int find_segments(const MarchArgs& a, i64 ray, Segment* segments) {
    Segment segment = {};
    const int chart = lane_index();
    const bool meets = chart < a.grid.chart_count && clip_to_chart(a, ray, a.grid.charts + chart * CHART_SIZE, segment);
    const u32 met = __ballot_sync(ALL_LANES, meets);
    int place = 0;
    for (u32 others = met; others; others &= others - 1) {
        const int other = __ffs(others) - 1;
        const float start = __shfl_sync(ALL_LANES, segment.t[0], other);
        place += start < segment.t[0] || (start == segment.t[0] && other < chart);
    }
    if (meets) segments[place] = segment;
    __syncwarp();
    return __popc(met);
}

// The number of a cell of this brick, or -1 if the grid lacks it.
RECON_FN int find_cell(const GridArgs& grid, int brick, const int* at) {
    const auto record = load_row<2>(grid.brick_cells, brick);
    const u64 up_to_here = record.at[0] << (63 - cell_bit(at));
    return up_to_here >> 63 ? int(record.at[1]) + __popcll(up_to_here) - 1 : -1;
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
extern "C" __global__ void __launch_bounds__(THREADS, 5) march(const __grid_constant__ MarchArgs a) {
    __shared__ Segment all_segments[THREADS / WARP][MAX_CHARTS];
    const i64 ray = thread_number() / WARP;
    if (ray >= a.samples.rays) return;
    const bool writes = a.samples.count > 0;
    const i64 first = writes ? a.samples.starts[ray] : 0;
    const int room = writes ? int(a.samples.starts[ray + 1] - first) : 0;
    if (writes && !room) return;

    Segment* segments = all_segments[warp_index()];
    const int segment_count = find_segments(a, ray, segments);
    const float offset = a.offsets[ray];
    float transmittance = 1.f, path = 0.f;
    int found = 0;
    for (int index = 0; index < segment_count && transmittance >= a.min_transmittance; ++index) {
        const Segment segment = segments[index];
        float inverse_stride[3];
        RECON_EACH(i, 3) inverse_stride[i] = 1.f / absolute(segment.stride[i]);
        for (int next = 0; next < segment.count && transmittance >= a.min_transmittance;) {
            const int k = next + lane_index();
            const float position = k + offset;
            Row<float, SAMPLE_SIZE> sample = {};
            float point[3];
            int at[3];
            RECON_EACH(i, 3) {
                at[i] = int(point[i] = grid_coordinate(a.grid, segment, position, i));
                sample.at[FX + i] = point[i] - float(at[i]);
            }
            const int brick = __ldg(a.grid.bricks + brick_index(a.grid, at));
            const int skipped = brick < -1 ? int(empty_steps(point, segment.stride, inverse_stride, float(-brick))) : 0;
            next = __shfl_sync(ALL_LANES, k + 1 + skipped, WARP - 1);

            const int cell = brick >= 0 && k < segment.count ? find_cell(a.grid, brick, at) : -1;
            if (cell >= 0 && a.log_density) sample.at[THICKNESS] = thickness_at(a, cell, sample.at + FX);
            const float alpha = alpha_of(sample.at[THICKNESS]);
            const bool counts = cell >= 0 && alpha >= a.min_alpha;
            if (!__any_sync(ALL_LANES, counts)) continue;

            const float light = Lanes<WARP>::before(counts ? 1.f - alpha : 1.f, transmittance, [](float x, float y) { return x * y; });
            const bool is_kept = counts && light >= a.min_transmittance;
            const u32 kept = __ballot_sync(ALL_LANES, is_kept);
            const int number = found + rank_among(kept);
            found += __popc(kept);
            if (is_kept && number < room) {
                sample.at[SAMPLE_WEIGHT] = light * alpha;
                sample.at[LIGHT_LEFT] = light * (1.f - alpha);
                sample.at[PATH] = path + position * a.step;
                sample.at[SAMPLE_DEPTH] = segment.depth(position);
                store_row(a.samples.values, first + number, sample);
                i32* place = a.samples.places + (first + number) * PLACE_SIZE;
                place[CELL] = cell, place[RAY] = i32(ray), place[SLAB] = at[0] >> 2;
            }
        }
        path += segment.steps * a.step;
    }
    if (!writes && lane_index() == 0) a.samples.starts[ray + 1] = found;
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
