// Finds each ray's samples.
//
// One ray is a chain of cache misses, so rays advance in groups, a stage at a time. First a vector holds one point
// of each ray, to cross empty space. Then it holds a stretch of consecutive samples of one ray.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "kernels/march.h"

constexpr i64 RUN = 256;

struct Walk {
    Segment segments[MAX_CHARTS];
    const Segment *segment, *end;
    int next_step, samples;
    i32 ray;
    float offset, transmittance, path;

    // Moves on from finished segments. Returns whether any is left.
    bool settle(float step) {
        for (; segment < end && next_step >= segment->count; ++segment, next_step = 0) path += segment->steps * step;
        return segment < end;
    }
};

struct Stretch {
    Floats positions, points[3];
    float log_densities[8][LANES];
    i32 bricks[LANES], cell_bits[LANES], cells[LANES];
    u32 occupied;  // the lanes in a brick, and later those in a cell
};

struct Sample {
    i32 place[PLACE_SIZE];
    float value[SAMPLE_SIZE];
};

struct RunMarcher {
    const MarchArgs a;
    Buffer<Walk> walks{RUN};
    Buffer<Sample> samples;  // of a run; each ray's are in order, but the rays are interleaved
    i64 used;
    Stretch stretches[LANES];
    int candidates[LANES * LANES + 1], candidate_count;  // each is a stretch × LANES + a lane

    void march(i64 begin, i64 end) {
        Walk* active[RUN];
        int count = 0;
        for (i64 ray = begin; ray < end; ++ray) {
            Walk& walk = walks[ray - begin];
            walk.segment = walk.segments, walk.end = walk.segments + ray_segments(a, ray, walk.segments);
            walk.next_step = walk.samples = 0, walk.ray = i32(ray);
            walk.offset = a.offsets[ray], walk.transmittance = 1.f, walk.path = 0.f;
            if (goes_on(walk)) active[count++] = &walk;
        }
        used = 0;
        while (count) {
            for (int first = 0; first < count; first += LANES) advance(active + first, lesser(LANES, count - first));
            count = int(std::remove_if(active, active + count, [&](Walk* walk) { return !goes_on(*walk); }) - active);
        }
    }

    bool goes_on(Walk& walk) const { return walk.transmittance >= a.min_transmittance && walk.settle(a.step); }

    void advance(Walk* const* group, int count) {
        cross_empty_space(group, count);
        for (int i = 0; i < count; ++i) find_bricks(*group[i], stretches[i]);
        candidate_count = 0;
        for (int i = 0; i < count; ++i) find_cells(i);
        if (a.log_density) gather_densities();
        if (samples.size() < used + candidate_count) samples.resize(2 * (used + candidate_count));
        for (int i = 0; i < count; ++i)
            if (stretches[i].occupied) add_samples(*group[i], stretches[i]);
    }

    // Takes each ray to its next step in a brick, or past its segment's end.
    void cross_empty_space(Walk* const* group, int count) const {
        float columns[9][LANES] = {};
        for (int lane = 0; lane < count; ++lane) {
            const Walk& walk = *group[lane];
            RECON_EACH(i, 3) columns[i][lane] = walk.segment->start[i], columns[3 + i][lane] = walk.segment->stride[i];
            columns[6][lane] = walk.next_step, columns[7][lane] = walk.segment->count, columns[8][lane] = walk.offset;
        }
        Floats start[3], stride[3], inverse_stride[3], steps = load(columns[6]);
        const Floats limits = load(columns[7]), offsets = load(columns[8]);
        RECON_EACH(i, 3) start[i] = load(columns[i]), stride[i] = load(columns[3 + i]), inverse_stride[i] = 1.f / absolute(stride[i]);
        for (Ints moving = steps < limits; lane_bits(moving); moving &= steps < limits) {
            Floats point[3];
            Ints cell[3];
            RECON_EACH(i, 3) cell[i] = truncated(point[i] = inside_grid(a.grid, start[i] + (steps + offsets) * stride[i], i));
            const Ints entries = gathered(a.grid.bricks, brick_index(a.grid, cell));
            moving &= entries < 0;
            steps += where(moving, 1.f + empty_steps(point, stride, inverse_stride, to_floats(-entries)));
        }
        for (int lane = 0; lane < count; ++lane) group[lane]->next_step = int(steps[lane]);
    }

    void find_bricks(Walk& walk, Stretch& stretch) const {
        stretch.occupied = 0;
        if (walk.next_step >= walk.segment->count) return;
        const Ints steps = lane_indices() + walk.next_step;
        walk.next_step += LANES;
        stretch.positions = to_floats(steps) + walk.offset;
        Ints cell[3];
        RECON_EACH(i, 3) cell[i] = truncated(stretch.points[i] = grid_coordinate(a.grid, *walk.segment, stretch.positions, i));
        const Ints entries = gathered(a.grid.bricks, brick_index(a.grid, cell));
        stretch.occupied = lane_bits((entries >= 0) & (steps < walk.segment->count));
        store(stretch.bricks, entries & (entries >= 0)), store(stretch.cell_bits, cell_bit(cell));
        RECON_EACH(pair, LANES / 2) __builtin_prefetch(a.grid.brick_cells + 2 * i64(stretch.bricks[2 * pair]));
    }

    void find_cells(int number) {
        Stretch& stretch = stretches[number];
        int count = candidate_count;
        u32 occupied = 0;
        for (u32 lanes = stretch.occupied; lanes; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            const u64* record = a.grid.brick_cells + 2 * i64(stretch.bricks[lane]);
            const u64 up_to_here = record[0] << (63 - stretch.cell_bits[lane]);
            const i64 found = i64(record[1]) + __builtin_popcountll(up_to_here) - 1;
            __builtin_prefetch(a.grid.corners + 8 * found, 0, 2);
            stretch.cells[lane] = i32(found);
            candidates[count] = number * LANES + lane;
            count += int(up_to_here >> 63);
            occupied |= u32(up_to_here >> 63) << lane;
        }
        candidate_count = count, stretch.occupied = occupied;
    }

    void gather_densities() {
        const auto corners_of = [&](int i) {
            const u32 candidate = candidates[lesser(i, candidate_count - 1)];
            return a.grid.corners + 8 * i64(stretches[candidate / LANES].cells[candidate % LANES]);
        };
        for (int i = 0; i < candidate_count; ++i) {
            const i32 *rows = corners_of(i), *ahead = corners_of(i + 12);
            RECON_EACH(pair, 4) __builtin_prefetch(a.log_density + ahead[2 * pair]);
            const u32 candidate = candidates[i];
            RECON_EACH(corner, 8) stretches[candidate / LANES].log_densities[corner][candidate % LANES] = a.log_density[rows[corner]];
        }
    }

    void add_samples(Walk& walk, const Stretch& stretch) {
        Floats columns[SAMPLE_SIZE], alpha = {};
        RECON_EACH(i, 3) columns[FX + i] = stretch.points[i] - to_floats(truncated(stretch.points[i]));
        columns[THICKNESS] = Floats{};
        if (a.log_density) {
            Floats weights[8], log_density = {};
            trilinear_weights(columns + FX, weights);
            RECON_EACH(corner, 8) log_density += weights[corner] * load(stretch.log_densities[corner]);
            columns[THICKNESS] = step_thickness(log_density, a.step);
            alpha = alpha_of(columns[THICKNESS]);
        }
        columns[PATH] = walk.path + stretch.positions * a.step;
        columns[SAMPLE_DEPTH] = walk.segment->depth(stretch.positions);
        const Ints slabs = truncated(stretch.points[0]) >> 2;

        float light = walk.transmittance;
        Sample *const first = samples.data() + used, *sample = first;
        for (u32 lanes = stretch.occupied & lane_bits(alpha >= a.min_alpha); lanes && light >= a.min_transmittance; lanes &= lanes - 1, ++sample) {
            const int lane = __builtin_ctz(lanes);
            sample->place[CELL] = stretch.cells[lane], sample->place[RAY] = walk.ray, sample->place[SLAB] = slabs[lane];
            for (int column : {FX, FY, FZ, THICKNESS, PATH, SAMPLE_DEPTH}) sample->value[column] = columns[column][lane];
            sample->value[SAMPLE_WEIGHT] = light * alpha[lane];
            sample->value[LIGHT_LEFT] = light *= 1.f - alpha[lane];
        }
        walk.transmittance = light, walk.samples += int(sample - first), used += sample - first;
    }
};

// Leaves the number of samples in `pool_used`. If that is more than the pool holds, the caller tries again.
RECON_CPU_KERNEL(march, MarchArgs) {
    *a.pool_used = 0;
    share_runs(a.pool.rays, RUN, [&](Runs& runs) {
        RunMarcher marcher{a};
        for (i64 begin, end; runs.take(begin, end);) {
            marcher.march(begin, end);
            const i64 first = a.pool.starts[2 * begin] = __atomic_fetch_add(a.pool_used, marcher.used, __ATOMIC_RELAXED);
            i64 cursors[RUN], total = 0;
            for (i64 ray = begin; ray < end; ++ray) {
                cursors[ray - begin] = first + total;
                a.pool.starts[2 * ray + 1] = total += marcher.walks[ray - begin].samples;
            }
            if (first + total > a.pool.count) continue;
            for (i64 i = 0; i < total; ++i) {
                const Sample& sample = marcher.samples[i];
                const i64 to = cursors[sample.place[RAY] - begin]++;
                std::memcpy(a.pool.places + to * PLACE_SIZE, sample.place, sizeof sample.place);
                std::memcpy(a.pool.values + to * SAMPLE_SIZE, sample.value, sizeof sample.value);
            }
        }
    });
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
