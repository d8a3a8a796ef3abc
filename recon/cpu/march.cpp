// Finds each ray's samples.
//
// One ray is a chain of cache misses, so a run of rays advances together, in rounds. In each, every ray crosses one brick
// or one cube of empty space. A round has stages, each of which fetches what the next will read.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/columns.h"
#include "cpu/parallel.h"
#include "kernels/march.h"

constexpr i64 RUN = 256;

static RECON_FN Segment<float> lane_of(const Segment<Floats>& segments, int lane) {
    float numbers[sizeof(Segment<float>) / 4];
    RECON_EACH(k, int(sizeof numbers / 4)) numbers[k] = load<float>(reinterpret_cast<const char*>(&segments) + 4 * (k * LANES + lane));
    return load<Segment<float>>(numbers);
}

struct Sample {
    i32 place[PLACE_SIZE];
    float value[SAMPLE_SIZE];
};

struct Walk {
    Segment<float> segment;
    float transmittance, path_before;  // the path through its earlier segments
    u32 charts_left;
    int samples;
};

// A round's crossings of bricks.
struct Visits {
    static constexpr int ROOM = RUN + LANES;
    float first[3][ROOM], stride[3][ROOM], first_path[ROOM], spacing[ROOM];
    i32 samples[ROOM], brick[ROOM], level[ROOM], slab[ROOM], slot[ROOM], masks[2][ROOM];
    int count;
};

// Candidates are a round's samples in cells, before their density is known. A vector's eight densities lie together.
enum CandidateColumn { FRACTIONS, PATHS = 3, LOG_DENSITIES, CANDIDATE_SIZE = LOG_DENSITIES + 8 };

// Rays that go on have the first `count` slots.
enum SlotColumn { START, UNIT = 3, LENGTH = 6, OFFSET, REACHED, SLOT_SIZE };

struct RunMarcher {
    const MarchArgs a;
    Buffer<Sample> samples;  // of a run; each ray's are in order, but the rays are interleaved
    const i64 room = RUN * i64(most_samples(a) + 1.f) + LANES;
    Buffer<float> candidates{CANDIDATE_SIZE * room};
    Buffer<i32> cells{room}, owners{room};  // of the candidates; an owner is a visit
    i64 first_ray, used;
    int count, candidate_count;
    Walk walks[RUN];
    int rays[RUN];  // by slot
    alignas(64) float slots[SLOT_SIZE][RUN] = {};
    Segment<Floats> segments[MAX_CHARTS][RUN / LANES];
    Visits visits = {};

    explicit RunMarcher(const MarchArgs& a) : a(a) {}

    float* column(int number) const { return candidates.data() + number * room; }

    void march(i64 begin, i64 end) {
        first_ray = begin, used = 0;
        start(end);
        while (count) {
            cross();
            find_cells();
            if (a.log_density) gather_densities();
            add_samples();
            for (int first = (count - 1) / LANES * LANES; first >= 0; first -= LANES) move_on(first);
        }
    }

    void start(i64 end) {
        count = 0;
        for (int first = 0; first_ray + first < end; first += LANES) {
            Rows rows;
            RECON_EACH(lane, LANES) rows.index[lane] = lesser(first_ray + first + lane, end - 1);
            Floats origin[3], direction[3];
            load_columns<3>(a.origins, rows, origin), load_columns<3>(a.directions, rows, direction);
            Ints met = {};
            for (int chart = 0; chart < a.grid.chart_count; ++chart) {
                const ChartRay<Floats> line(a.grid.charts + chart * CHART_SIZE, origin, direction, a.near, a.far);
                if (lane_bits(line.first < line.last)) met |= ((segments[chart][first / LANES] = Segment<Floats>(line)).t[0] < NEVER) & 1 << chart;
            }
            for (int ray = first; ray < lesser<i64>(first + LANES, end - first_ray); ++ray) {
                Walk& walk = walks[ray];
                walk.transmittance = 1.f, walk.path_before = walk.segment.length = 0.f, walk.charts_left = met[ray - first], walk.samples = 0;
                if (walk.charts_left) enter_next_segment(ray), seat(ray, count++, 0.f);
            }
        }
    }

    RECON_FN void enter_next_segment(int ray) {
        Walk& walk = walks[ray];
        const auto entry_into = [&](int chart) { return segments[chart][ray / LANES].t[0][ray % LANES]; };
        int nearest = __builtin_ctz(walk.charts_left);
        for (u32 others = walk.charts_left & (walk.charts_left - 1); others; others &= others - 1)
            nearest = entry_into(__builtin_ctz(others)) < entry_into(nearest) ? __builtin_ctz(others) : nearest;
        walk.charts_left ^= 1 << nearest, walk.path_before += walk.segment.length;
        walk.segment = lane_of(segments[nearest][ray / LANES], ray % LANES);
    }

    RECON_FN void seat(int ray, int slot, float reached) {
        const Segment<float>& segment = walks[ray].segment;
        RECON_EACH(i, 3) slots[START + i][slot] = segment.start[i], slots[UNIT + i][slot] = segment.unit[i];
        slots[LENGTH][slot] = segment.length, slots[OFFSET][slot] = a.offsets[first_ray + ray], slots[REACHED][slot] = reached;
        rays[slot] = ray;
    }

    // Those in a vector of slots that have finished their segments go to the next, or leave their slot to the last ray.
    RECON_FN void move_on(int first) {
        u32 finished = lane_bits((load(slots[REACHED] + first) >= load(slots[LENGTH] + first)) & (lane_indices() < count - first));
        while (finished) {
            const int lane = 31 - __builtin_clz(finished), slot = first + lane, ray = rays[slot];
            finished ^= 1u << lane;
            if (walks[ray].charts_left && walks[ray].transmittance >= a.min_transmittance) enter_next_segment(ray), seat(ray, slot, 0.f);
            else --count, seat(rays[count], slot, slots[REACHED][count]);
        }
    }

    void cross() {
        const MarchArgs a = this->a;  // a copy, which no store can alias
        int found = 0;
        for (int first = 0; first < count; first += LANES) {
            Floats columns[SLOT_SIZE];
            RECON_EACH(k, SLOT_SIZE) columns[k] = load(slots[k] + first);
            const Crossing<Floats> crossing(a, columns + START, columns + UNIT, columns[LENGTH], columns[OFFSET], columns[REACHED]);
            store(slots[REACHED] + first, crossing.exit);
            const u32 lanes = lane_bits((crossing.samples > 0) & (lane_indices() < count - first));
            const auto keep = [&](auto* column, auto values) { store_packed(column + found, lanes, values); };
            RECON_EACH(i, 3) keep(visits.first[i], crossing.first[i]), keep(visits.stride[i], crossing.stride[i]);
            keep(visits.first_path, crossing.first_path), keep(visits.spacing, crossing.spacing), keep(visits.samples, crossing.samples);
            keep(visits.brick, crossing.brick), keep(visits.level, crossing.level), keep(visits.slab, crossing.slab);
            keep(visits.slot, lane_indices() + first);
            found += count_bits(lanes);
        }
        visits.count = found;
    }

    void find_cells() {
        for (int i = 0; i < visits.count; ++i) {
            const u64* brick = a.grid.brick_cells + 2 * i64(visits.brick[i]);
            visits.masks[0][i] = i32(brick[0]), visits.masks[1][i] = i32(brick[0] >> 32);
        }
        int found = 0;
        for (int first = 0; first < visits.count; first += LANES) {
            Floats start[3], stride[3], fractions[3];
            RECON_EACH(i, 3) start[i] = load(visits.first[i] + first), stride[i] = load(visits.stride[i] + first);
            const Ints own = lane_indices() + first, counts = load<Ints>(visits.samples + first) & (own < visits.count);
            for (int k = 0; lane_bits(counts > k); ++k) {
                const Ints bit = cell_bit(start, stride, float(k), fractions);
                const Ints mask = bit < 32 ? load<Ints>(visits.masks[0] + first) : load<Ints>(visits.masks[1] + first);
                const u32 lanes = lane_bits((counts > k) & ((mask >> (bit & 31) & 1) != 0));
                RECON_EACH(i, 3) store_packed(column(FRACTIONS + i) + found, lanes, fractions[i]);
                store_packed(column(PATHS) + found, lanes, load(visits.first_path + first) + float(k) * load(visits.spacing + first));
                store_packed(cells.data() + found, lanes, bit), store_packed(owners.data() + found, lanes, own);
                found += count_bits(lanes);
            }
        }
        for (int i = 0; i < found; ++i) {
            cells[i] = cell_number(a.grid.brick_cells + 2 * i64(visits.brick[owners[i]]), cells[i]);
            __builtin_prefetch(a.grid.corners + 8 * i64(cells[i]));
        }
        candidate_count = found;
    }

    void gather_densities() {
        const float* __restrict log_density = a.log_density;
        float* __restrict gathered = column(LOG_DENSITIES);
        const i32 *corners = a.grid.corners, *cells = this->cells.data();
        constexpr int AHEAD = 16;
        for (int i = -AHEAD, count = candidate_count; i < count; ++i) {
            if (i + AHEAD < count) RECON_EACH(pair, 4) __builtin_prefetch(log_density + corners[8 * i64(cells[i + AHEAD]) + 2 * pair]);
            if (i < 0) continue;
            float* lane = gathered + u32(i) / LANES * (8 * LANES) + u32(i) % LANES;
            RECON_EACH(corner, 8) lane[corner * LANES] = log_density[corners[8 * i64(cells[i]) + corner]];
        }
    }

    void add_samples() {
        if (samples.size() < used + candidate_count) samples.resize(2 * (used + candidate_count));
        const MarchArgs a = this->a;
        Sample* sample = samples.data() + used;
        for (int first = 0; first < candidate_count; first += LANES) {
            Floats fractions[3], thickness = {};
            RECON_EACH(i, 3) fractions[i] = load(column(FRACTIONS + i) + first);
            if (a.log_density) {
                Floats weights[8], log_density = {};
                trilinear_weights(fractions, weights);
                RECON_EACH(corner, 8) log_density += weights[corner] * load(column(LOG_DENSITIES) + 8 * first + corner * LANES);
                thickness = step_thickness(log_density, a.step);
            }
            const Floats alpha = alpha_of(thickness), paths = load(column(PATHS) + first);
            for (u32 lanes = lane_bits((alpha >= a.min_alpha) & (lane_indices() < candidate_count - first)); lanes; lanes &= lanes - 1) {
                const int lane = __builtin_ctz(lanes), visit = owners[first + lane], slot = visits.slot[visit];
                Walk& walk = walks[rays[slot]];
                const float light = walk.transmittance, left = light * (1.f - alpha[lane]);
                *sample = {{cells[first + lane], i32(first_ray + rays[slot]), visits.slab[visit], visits.level[visit]},
                           {fractions[0][lane], fractions[1][lane], fractions[2][lane], light * alpha[lane], left, thickness[lane],
                            walk.path_before + paths[lane], walk.segment.depth(paths[lane])}};
                const bool is_lit = light >= a.min_transmittance;
                sample += is_lit, walk.samples += is_lit, walk.transmittance = left;
                slots[REACHED][slot] += float(left < a.min_transmittance) * LONGEST_SEGMENT;
            }
        }
        used = sample - samples.data();
    }
};

// Leaves the number of samples in `pool_used`. If that is more than the pool holds, the caller tries again.
RECON_CPU_KERNEL(march, MarchArgs) {
    *a.pool_used = 0;
    share_runs(a.pool.rays, RUN, [&](Runs& runs) {
        RunMarcher marcher(a);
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
