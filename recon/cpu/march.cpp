// Finds each ray's samples. A vector holds consecutive samples of one ray.
#include <algorithm>
#include <vector>

#include "cpu/columns.h"
#include "cpu/parallel.h"
#include "kernels/march.h"

// Samples in occupied cells, waiting until there are enough to fill a vector.
struct Candidates {
    i32 cell[2 * LANES];
    float position[2 * LANES];
    int count = 0;
};

struct RayMarcher {
    const MarchArgs& a;
    std::vector<i32> places;  // the samples of a run of rays
    std::vector<float> values;
    i64 used = 0;
    float transmittance, path;

    void march(i64 ray) {
        Segment segments[MAX_CHARTS];
        const int count = ray_segments(a, ray, segments);
        transmittance = 1.f, path = 0.f;
        for (int i = 0; i < count && is_lit(); ++i) {
            march_segment(ray, segments[i]);
            path += segments[i].steps * a.step;
        }
    }

    bool is_lit() const { return transmittance >= a.min_transmittance; }

    void march_segment(i64 ray, const Segment& segment) {
        const GridArgs& grid = a.grid;
        const float offset = a.offsets[ray];
        float inverse_stride[3];
        RECON_EACH(i, 3) inverse_stride[i] = 1.f / absolute(segment.stride[i]);
        Candidates found;
        for (int k = 0; k < segment.count && is_lit();) {
            float point[3];
            int at[3];
            RECON_EACH(i, 3) at[i] = int(point[i] = grid_coordinate(grid, segment, k + offset, i));
            const int entry = grid.bricks[brick_index(grid, at)];
            if (entry < -1) {
                k += 1 + empty_steps(point, segment.stride, inverse_stride, -entry);
                continue;
            }
            const Floats positions = to_floats(lane_indices() + k) + offset;
            Ints cells[3];
            RECON_EACH(i, 3) cells[i] = truncated(grid_coordinate(grid, segment, positions, i));
            const Ints bricks = brick_index(grid, cells), bits = cell_bit(cells);
            for (int lane = 0, lanes = lesser(LANES, segment.count - k); lane < lanes; ++lane) {
                const int brick = grid.bricks[bricks[lane]];
                const u64* record = grid.brick_cells + 2 * i64(brick & ~(brick >> 31));
                const u64 up_to_here = record[0] << (63 - bits[lane]);
                const i64 cell = i64(record[1]) + __builtin_popcountll(up_to_here) - 1;
                __builtin_prefetch(grid.corners + 8 * cell);
                found.cell[found.count] = i32(cell);
                found.position[found.count] = positions[lane];
                found.count += int(up_to_here >> 63) & int(brick >= 0);
            }
            k += LANES;
            if (found.count >= LANES) evaluate(ray, segment, found);
        }
        if (found.count && is_lit()) evaluate(ray, segment, found);
    }

    // Consumes up to a vector of candidates.
    void evaluate(i64 ray, const Segment& segment, Candidates& found) {
        const int count = lesser(found.count, LANES);
        Floats positions, sample[SAMPLE_SIZE], alpha = {};
        const i32* corners[LANES];
        RECON_EACH(lane, LANES) {
            positions[lane] = found.position[lesser(lane, count - 1)];
            corners[lane] = a.grid.corners + 8 * i64(found.cell[lesser(lane, count - 1)]);
        }
        Ints slabs;
        RECON_EACH(i, 3) {
            const Floats point = grid_coordinate(a.grid, segment, positions, i);
            sample[FX + i] = point - to_floats(truncated(point));
            if (i == 0) slabs = truncated(point) >> 2;
        }
        sample[THICKNESS] = Floats{};
        if (a.log_density) {
            Floats weights[8], log_density = {};
            trilinear_weights(sample + FX, weights);
            RECON_EACH(corner, 8) {
                Floats gathered = {};
                RECON_EACH(lane, LANES) gathered[lane] = a.log_density[corners[lane][corner]];
                log_density += weights[corner] * gathered;
            }
            sample[THICKNESS] = step_thickness(log_density, a.step);
            alpha = alpha_of(sample[THICKNESS]);
        }
        sample[PATH] = path + positions * a.step;
        sample[SAMPLE_DEPTH] = segment.depth(positions);

        if (i64(places.size()) < (used + LANES) * PLACE_SIZE) {
            places.resize(2 * (used + LANES) * PLACE_SIZE);
            values.resize(2 * (used + LANES) * SAMPLE_SIZE);
        }
        float light = transmittance;
        for (u32 lanes = lane_bits((alpha >= a.min_alpha) & (lane_indices() < count)); lanes && light >= a.min_transmittance; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            i32* place = &places[used * PLACE_SIZE];
            float* value = &values[used++ * SAMPLE_SIZE];
            place[CELL] = found.cell[lane], place[RAY] = i32(ray), place[SLAB] = slabs[lane];
            for (int column : {FX, FY, FZ, THICKNESS, PATH, SAMPLE_DEPTH}) value[column] = sample[column][lane];
            value[SAMPLE_WEIGHT] = light * alpha[lane];
            value[LIGHT_LEFT] = light *= 1.f - alpha[lane];
        }
        transmittance = light;
        std::memcpy(found.cell, found.cell + LANES, 4 * LANES);
        std::memcpy(found.position, found.position + LANES, 4 * LANES);
        found.count -= count;
    }
};

constexpr i64 RUN = 128;

// Leaves the number of samples in `pool_used`. If that is more than the pool holds, the caller tries again.
RECON_CPU_KERNEL(march, MarchArgs) {
    *a.pool_used = 0;
#pragma omp parallel
    {
        RayMarcher marcher{a};
#pragma omp for schedule(dynamic)
        for (i64 begin = 0; begin < a.pool.rays; begin += RUN) {
            marcher.used = 0;
            for (i64 ray = begin; ray < lesser(begin + RUN, a.pool.rays); ++ray) {
                marcher.march(ray);
                a.pool.starts[2 * ray + 1] = marcher.used;
            }
            const i64 first = a.pool.starts[2 * begin] = __atomic_fetch_add(a.pool_used, marcher.used, __ATOMIC_RELAXED);
            if (first + marcher.used > a.pool.count) continue;
            std::copy_n(marcher.places.data(), marcher.used * PLACE_SIZE, a.pool.places + first * PLACE_SIZE);
            std::copy_n(marcher.values.data(), marcher.used * SAMPLE_SIZE, a.pool.values + first * SAMPLE_SIZE);
        }
    }
}

// Puts the runs in order of their rays, so that later sums do not depend on which thread came first.
RECON_CPU_KERNEL(order_samples, MarchArgs) {
    const i64 rays = a.pool.rays;
    a.samples.starts[0] = 0;
    for (i64 begin = 0; begin < rays; begin += RUN) {
        const i64 end = lesser(begin + RUN, rays);
        a.samples.starts[end] = a.samples.starts[begin] + a.pool.starts[2 * end - 1];
    }
    parallel_for(rays, RUN, [&](i64 begin, i64 end) {
        const i64 from = a.pool.starts[2 * begin], to = a.samples.starts[begin], count = a.pool.starts[2 * end - 1];
        for (i64 ray = begin; ray + 1 < end; ++ray) a.samples.starts[ray + 1] = to + a.pool.starts[2 * ray + 1];
        std::copy_n(a.pool.places + from * PLACE_SIZE, count * PLACE_SIZE, a.samples.places + to * PLACE_SIZE);
        std::copy_n(a.pool.values + from * SAMPLE_SIZE, count * SAMPLE_SIZE, a.samples.values + to * SAMPLE_SIZE);
    });
}
