// Adam steps over a whole tensor, or over listed rows.
#include "cpu/parallel.h"
#include "cpu/gather.h"
#include "kernels/adam.h"

namespace {

struct Stepped {
    Floats param, exp_avg, exp_avg_sq;
};

template <class Place> RECON_FN Stepped stepped(const AdamArgs& a, Place place, Floats step_size) {
    if (a.element_rate) step_size *= place.read(a.element_rate);
    Stepped x = {place.read(a.param), place.read(a.exp_avg), place.read(a.exp_avg_sq)};
    adam_update(a.rule, step_size, place.read(a.grad), x.param, x.exp_avg, x.exp_avg_sq);
    return x;
}

template <class Place> RECON_FN void write(const AdamArgs& a, Place place, const Stepped& x) {
    place.write(a.param, x.param);
    place.write(a.exp_avg, x.exp_avg);
    place.write(a.exp_avg_sq, x.exp_avg_sq);
    if (a.cleared_grad) place.write(a.cleared_grad, Floats{});
}

template <class Place> RECON_FN void step(const AdamArgs& a, Place place, Floats step_size) {
    write(a, place, stepped(a, place, step_size));
}

RECON_FN void prefetch(const void* address) { __builtin_prefetch(address); }

RECON_FN void prefetch_state(const AdamArgs& a, i64 element) {
    prefetch(a.param + element);
    prefetch(a.exp_avg + element);
    prefetch(a.exp_avg_sq + element);
    if (a.element_rate) prefetch(a.element_rate + element);
}

constexpr i64 FLAT_RUN = 1 << 18;

// Scans the gradient alone, with no branch and in several streams, which a core reads faster than one.
// Then steps the vectors that are not zero, while the state of later ones is fetched.
RECON_FN void step_nonzero_vectors(const AdamArgs& a, i64 end, Floats step_size) {
    constexpr int GLANCE = 16, STREAMS = 4, AHEAD = 16;
    const i64 length = end / (STREAMS * GLANCE) * GLANCE;
    const auto step_unless_zero = [&](i64 from, i64 to) __attribute__((always_inline)) {
        for (i64 at = from; at < to; at += LANES) step(a, Span{at}, step_size);
    };
    unsigned short found[STREAMS][FLAT_RUN / STREAMS / GLANCE];
    i64 counts[STREAMS] = {};
    for (i64 glance = 0; glance < length / GLANCE; ++glance)
        RECON_EACH(stream, STREAMS) {
            const float* first = a.grad + stream * length + glance * GLANCE;
            Ints bits{};
            RECON_EACH(vector, GLANCE / LANES) bits |= load<Ints>(first + vector * LANES);
            found[stream][counts[stream]] = glance;
            counts[stream] += lane_bits((bits & 0x7fffffff) != 0) != 0;  // −0 is zero too
        }
    for (int stream = 0; stream < STREAMS; ++stream) {
        const auto start = [&](i64 i) { return stream * length + found[stream][i] * GLANCE; };
        for (i64 i = -AHEAD; i < counts[stream]; ++i) {
            if (i + AHEAD < counts[stream]) prefetch_state(a, start(i + AHEAD)), prefetch_state(a, start(i + AHEAD) + GLANCE - 1);
            if (i >= 0) step_unless_zero(start(i), start(i) + GLANCE);
        }
    }
    step_unless_zero(STREAMS * length, end);
}

// Steps `count` elements from `first`, whose rates start at `first_rate`.
void step_elements(AdamArgs a, i64 first, i64 first_rate, i64 count) {
    [[maybe_unused]] FlushDenormals flush;
    a.param += first, a.exp_avg += first, a.exp_avg_sq += first, a.grad += first;
    if (a.cleared_grad) a.cleared_grad += first;
    if (a.element_rate) a.element_rate += first_rate;
    const Floats step_size = broadcast(a.rule.step_size);
    const i64 whole = count - count % LANES;
    if (a.rule.skip_zero_elements) step_nonzero_vectors(a, whole, step_size);
    else for (i64 at = 0; at < whole; at += LANES) step(a, Span{at}, step_size);
    if (whole < count) {
        i64 rest[LANES];
        for (int lane = 0; lane < LANES; ++lane) rest[lane] = lesser(whole + lane, count - 1);
        step(a, Singles{rest}, step_size);
    }
}

constexpr int TILE = 64;

// Rows that are stepped together, in passes whose iterations do not wait for each other.
struct Tile {
    i64 rows[TILE + LANES];  // the last row is repeated to fill a vector
    float step_sizes[TILE];
    bool is_run[TILE / LANES];  // whether a vector's rows are consecutive
    int count;
};

RECON_FN bool is_zero(const float* values, i64 count) {
    if (values[0] != 0.f) return false;
    Ints nonzero{};
    i64 at = 0;
    for (; at + LANES <= count; at += LANES) nonzero |= load(values + at) != 0.f;
    bool found = lane_bits(nonzero);
    for (; at < count; ++at) found |= values[at] != 0.f;
    return !found;
}

// Takes those of `count` entries from `first` that are to be stepped.
[[gnu::noinline]] void fill_tile(const AdamArgs& a, i64 first, int count, Tile& __restrict tile) {
    if (a.rows) std::memcpy(tile.rows, a.rows + first, count * sizeof(i64));
    else for (int i = 0; i < count; ++i) tile.rows[i] = first + i;
    u64 outside = 0;
    for (int i = 0; i < count; ++i) outside |= u64(tile.rows[i]) | (u64(a.row_count) - 1 - u64(tile.rows[i]));
    if (outside >> 63 || a.rule.skip_zero_rows) {
        int kept = 0;
        for (int i = 0; i < count; ++i) {
            const i64 row = tile.rows[i];
            if (u64(row) >= u64(a.row_count)) continue;
            if (!a.rule.skip_zero_rows || !is_zero(a.grad + row * a.width, a.width)) tile.rows[kept++] = row;
        }
        count = kept;
    }
    tile.count = count;
    // Not each from the one before: clang 22 miscompiles that loop for AVX2.
    for (int i = count; i % LANES; ++i) tile.rows[i] = tile.rows[count - 1];
}

// One row a lane. Counts the step.
[[gnu::noinline]] void size_steps(const AdamArgs& arguments, Tile& tile) {
    const AdamArgs a = arguments;  // a copy, which no store can alias
    for (int i = 0; i < tile.count; i += LANES) {
        const i64* rows = tile.rows + i;
        bool is_run = rows[LANES - 1] == rows[0] + LANES - 1;
        for (int lane = 1; is_run && lane < LANES - 1; ++lane) is_run = rows[lane] == rows[0] + lane;
        tile.is_run[i / LANES] = is_run;
        Floats sizes = broadcast(a.rule.step_size);
        if (a.row_rate) sizes *= is_run ? load(a.row_rate + rows[0]) : Singles{rows}.read(a.row_rate);
        if (a.row_steps) {
            Ints steps = is_run ? load<Ints>(a.row_steps + rows[0]) : Singles{rows}.read<Ints>(a.row_steps);
            steps -= steps < 0x7fffffff;
            if (is_run) store(a.row_steps + rows[0], steps);
            else Singles{rows}.write(a.row_steps, steps);
            sizes *= bias_correction(a.rule, to_floats(steps));
        }
        store(tile.step_sizes + i, sizes);
    }
}

// LANES consecutive rows of up to four elements are WIDTH full vectors.
template <int WIDTH, int VECTOR = 0> RECON_FN void step_run(const AdamArgs& a, i64 row, Floats sizes) {
    step(a, Span{row * WIDTH + VECTOR * LANES}, repeated<WIDTH, VECTOR * LANES>(sizes));
    if constexpr (VECTOR + 1 < WIDTH) step_run<WIDTH, VECTOR + 1>(a, row, sizes);
}

// The vector of rows that starts at `first`. Rows that are not a run take a lane or a quad each.
template <int WIDTH> RECON_FN void step_narrow(const AdamArgs& a, const Tile& tile, int first) {
    if (tile.is_run[first / LANES]) return step_run<WIDTH>(a, tile.rows[first], load(tile.step_sizes + first));
    if constexpr (WIDTH == 1) step(a, Singles{tile.rows + first}, load(tile.step_sizes + first));
    else for (int i = first; i < lesser(first + LANES, tile.count); i += QUADS) {
        Quads<WIDTH> place;
        Floats sizes{};
        RECON_UNROLL for (int quad = 0; quad < QUADS; ++quad)
            place.start[quad] = tile.rows[i + quad] * WIDTH, sizes[quad] = tile.step_sizes[i + quad];
        step(a, place, repeated<4, 0>(sizes));
    }
}

// A row's last vector overlaps the one before it. It is computed first, so both write the same values.
RECON_FN void step_wide(const AdamArgs& a, i64 row, Floats step_size) {
    const i64 start = row * a.width;
    if (a.width < LANES) {
        Quads<4> place;
        RECON_UNROLL for (int i = 0; i < QUADS; ++i) place.start[i] = start + lesser<i64>(4 * i, a.width - 4);
        return step(a, place, step_size);
    }
    const Span last{start + a.width - LANES};
    const Stepped last_values = stepped(a, last, step_size);
    for (i64 at = start; at < last.start; at += LANES) step(a, Span{at}, step_size);
    write(a, last, last_values);
}

constexpr int WIDEST_RUN = 16;

// LANES consecutive rows of any width are `width` full vectors, once their step sizes are laid out as they are.
RECON_FN void step_wide_run(const AdamArgs& a, i64 row, const float* step_sizes) {
    float sizes[LANES * (WIDEST_RUN + 1)];
    for (int i = 0; i < LANES; ++i)
        for (i64 at = 0; at < a.width; at += LANES) store(sizes + i * a.width + at, broadcast(step_sizes[i]));
    for (i64 at = 0; at < LANES * a.width; at += LANES) step(a, Span{row * a.width + at}, load(sizes + at));
}

// Fetches the row of an entry of the list, if there is one.
RECON_FN void prefetch_entry(const AdamArgs& a, i64 entry, i64 width) {
    if (entry >= a.listed || u64(a.rows[entry]) >= u64(a.row_count)) return;
    const i64 row = a.rows[entry], start = row * width, last = start + lesser<i64>(width, 64) - 1;
    for (i64 at = start; at < last; at += 16) prefetch_state(a, at), prefetch(a.grad + at);
    if (width == 1 || width > 4) prefetch_state(a, last), prefetch(a.grad + last);
    if (a.row_rate) prefetch(a.row_rate + row);
    if (a.row_steps) prefetch(a.row_steps + row);
}

// Steps entries [begin, end) of the list. WIDTH is 0 where it is not known in advance.
template <int WIDTH, bool PLAIN> void step_rows(const AdamArgs& arguments, i64 begin, i64 end) {
    [[maybe_unused]] FlushDenormals flush;
    AdamArgs a = arguments;
    // Nearly every step is plain. Saying so in constants drops the rest from the inner loops.
    if (PLAIN) a.element_rate = nullptr, a.rule.weight_decay = 0, a.rule.shrink_before = a.rule.shrink_after = 1;
    if (PLAIN && WIDTH != 1) a.rule.taper[0] = 0;
    if (WIDTH) a.width = WIDTH;
    const i64 width = a.width;
    constexpr bool NARROW = WIDTH > 0 && WIDTH <= 4;
    // The processor's own prefetcher follows a list that leaves few cache lines out.
    const u64 reach = a.rows ? u64(a.rows[end - 1]) - u64(a.rows[begin]) : 0;
    const bool scattered = reach > u64(end - begin) * (NARROW ? 16 / width : 1);
    constexpr int ENTRIES = NARROW ? TILE : 32, AT_ONCE = NARROW ? LANES : 1;
    constexpr int AHEAD = NARROW ? ENTRIES + 8 : 16;  // entries are fetched this long before their step
    const bool joins_runs = width % LANES && width <= WIDEST_RUN;
    Tile tile;
    for (i64 first = begin; first < end; first += ENTRIES) {
        fill_tile(arguments, first, lesser<i64>(ENTRIES, end - first), tile);
        size_steps(arguments, tile);
#pragma GCC unroll 1
        for (int i = 0; i < ENTRIES; i += AT_ONCE) {
            for (int k = 0; scattered && k < AT_ONCE; ++k) prefetch_entry(a, first + AHEAD + i + k, width);
            if (i >= tile.count) continue;
            if constexpr (NARROW) step_narrow<WIDTH>(a, tile, i);
            else if (!joins_runs || !tile.is_run[i / LANES]) step_wide(a, tile.rows[i], broadcast(tile.step_sizes[i]));
            else if (i % LANES == 0) step_wide_run(a, tile.rows[i], tile.step_sizes + i);
        }
    }
}

template <int WIDTH> void step_any_rows(const AdamArgs& a, i64 begin, i64 end) {
    const AdamRuleArgs& rule = a.rule;
    const bool plain = !a.element_rate && rule.weight_decay == 0 && rule.shrink_before == 1 && rule.shrink_after == 1 &&
                       (WIDTH == 1 || rule.taper[0] == 0);
    plain ? step_rows<WIDTH, true>(a, begin, end) : step_rows<WIDTH, false>(a, begin, end);
}

template <int... WIDTHS> auto stepper_among(i64 width) {
    auto stepper = step_any_rows<0>;
    ((stepper = width == WIDTHS ? step_any_rows<WIDTHS> : stepper), ...);
    return stepper;
}

}  // namespace

RECON_CPU_KERNEL(adam_flat, AdamArgs) {
    parallel_for(a.row_count * a.width, FLAT_RUN, [&](i64 begin, i64 end) {
        while (begin < end) {
            const i64 phase = begin % a.rate_period, count = lesser(end - begin, a.rate_period - phase);
            step_elements(a, begin, phase, count);
            begin += count;
        }
    });
}

RECON_CPU_KERNEL(adam_rows, AdamArgs) {
    // Wide rows gain a quarter from a known width: DVGO's features, ours, and a Gaussian's higher harmonics.
    const auto step_some = stepper_among<1, 2, 3, 4, 12, 16, 45>(a.width);
    const i64 grain = clamped<i64>((1 << 16) / a.width, 1, 4096);
    parallel_for(a.listed, grain, [&](i64 begin, i64 end) { step_some(a, begin, end); });
}

RECON_CPU_KERNEL(distinct_rows, DistinctRowsArgs) {
    const i64 words = divide_up(a.row_count, 64), listed = a.listed;
    std::memset(a.seen, 0, words * sizeof(u64));
    *a.found = -1;
    for (i64 i = 0; i < listed; ++i) {
        const u64 row = a.rows[i];
        if (row >= u64(a.row_count)) return;
        a.seen[row / 64] |= 1ull << row % 64;
    }
    i64* out = a.distinct;
    for (i64 word = 0; word < words; ++word) {
        u64 bits = a.seen[word];
        i64* at = out;
        out += __builtin_popcountll(bits);
        do {  // three at a time, set or not: a branch for each bit would be mispredicted half the time
            RECON_UNROLL for (int i = 0; i < 3; ++i, bits &= bits - 1)
                *at++ = word * 64 + __builtin_ctzll(bits | 1ull << 63);
        } while (bits);
    }
    *a.found = out - a.distinct;
}
