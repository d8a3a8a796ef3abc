// Adam steps over a whole tensor, or over listed rows.
#include "cpu/parallel.h"
#include "cpu/places.h"
#include "kernels/adam.h"

namespace {

// Moments decay towards zero, and arithmetic on denormals is many times slower on x86.
struct FlushDenormals {
#ifdef __SSE2__
    const unsigned saved = _mm_getcsr();
    FlushDenormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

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

RECON_FN void prefetch_state(const AdamArgs& a, i64 element) {
    __builtin_prefetch(a.param + element);
    __builtin_prefetch(a.exp_avg + element);
    __builtin_prefetch(a.exp_avg_sq + element);
    if (a.element_rate) __builtin_prefetch(a.element_rate + element);
}

// Scans the gradient alone, and steps each vector that is not zero a few finds later, once its state has arrived.
RECON_FN void step_nonzero_vectors(const AdamArgs& a, i64 end, Floats step_size) {
    constexpr int DELAY = 16, SCAN = 512;
    i64 found[DELAY + SCAN / LANES + 1];
    int waiting = 0;
    for (i64 first = 0; first < end; first += SCAN) {
        const int known = waiting;
        for (i64 at = first; at < lesser(first + SCAN, end); at += LANES) {
            __builtin_prefetch(a.grad + at + SCAN);
            found[waiting] = at;
            waiting += lane_bits(load(a.grad + at) != 0.f) != 0;
        }
        for (int i = known; i < waiting; ++i) prefetch_state(a, found[i]);
        const int due = first + SCAN < end ? waiting - DELAY : waiting;
        if (due <= 0) continue;
        for (int i = 0; i < due; ++i) step(a, Span{found[i]}, step_size);
        waiting -= due;
        for (int i = 0; i < waiting; ++i) found[i] = found[due + i];
    }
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

// Up to LANES rows, stepped together. Spare entries repeat the last row.
struct Batch {
    i64 rows[LANES];
    int count;
    bool is_run;  // LANES consecutive rows
};

// One row a lane. Counts the step.
RECON_FN Floats row_step_sizes(const AdamArgs& a, const Batch& batch) {
    const Singles rows{batch.rows};
    Floats sizes = broadcast(a.rule.step_size);
    if (a.row_rate) sizes *= batch.is_run ? load(a.row_rate + batch.rows[0]) : rows.read(a.row_rate);
    if (a.row_steps) {
        Ints steps = batch.is_run ? load<Ints>(a.row_steps + batch.rows[0]) : rows.read<Ints>(a.row_steps);
        steps -= steps < 0x7fffffff;
        if (batch.is_run) store(a.row_steps + batch.rows[0], steps);
        else rows.write(a.row_steps, steps);
        sizes *= bias_correction(a.rule, to_floats(steps));
    }
    return sizes;
}

// LANES rows of up to four elements, as WIDTH full vectors if they are a run and else as one quad a row.
template <int WIDTH, int VECTOR = 0> RECON_FN void step_narrow(const AdamArgs& a, const Batch& batch, Floats sizes) {
    constexpr auto lanes = std::make_integer_sequence<int, LANES>();
    if (batch.is_run) {
        if constexpr (VECTOR < WIDTH)
            step(a, Span{batch.rows[0] * WIDTH + VECTOR * LANES}, repeated<WIDTH, VECTOR * LANES>(sizes, lanes));
    } else if constexpr (WIDTH == 1) {
        step(a, Singles{batch.rows}, sizes);
    } else if (VECTOR * QUADS < batch.count) {
        Quads<WIDTH> place;
        RECON_UNROLL for (int i = 0; i < QUADS; ++i) place.start[i] = batch.rows[VECTOR * QUADS + i] * WIDTH;
        step(a, place, repeated<4, VECTOR * LANES>(sizes, lanes));
    }
    if constexpr (WIDTH > 1 && VECTOR < 3) step_narrow<WIDTH, VECTOR + 1>(a, batch, sizes);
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

RECON_FN bool is_zero(const float* values, i64 count) {
    if (values[0] != 0.f) return false;
    Ints nonzero{};
    i64 at = 0;
    for (; at + LANES <= count; at += LANES) nonzero |= load(values + at) != 0.f;
    bool found = lane_bits(nonzero);
    for (; at < count; ++at) found |= values[at] != 0.f;
    return !found;
}

RECON_FN void prefetch_row(const AdamArgs& a, i64 row, i64 width) {
    if (u64(row) >= u64(a.row_count)) return;
    const i64 start = row * width, last = start + lesser<i64>(width, 64) - 1;
    for (i64 at = start; at < last; at += 16) prefetch_state(a, at), __builtin_prefetch(a.grad + at);
    if (width == 1 || width > 4) prefetch_state(a, last), __builtin_prefetch(a.grad + last);
    if (a.row_rate) __builtin_prefetch(a.row_rate + row);
    if (a.row_steps) __builtin_prefetch(a.row_steps + row);
}

// Steps entries [begin, end) of the list. WIDTH is 0 for rows wider than four.
template <int WIDTH> void step_rows(const AdamArgs a, i64 begin, i64 end) {
    [[maybe_unused]] FlushDenormals flush;
    constexpr int AHEAD = WIDTH ? 32 : 16;
    const i64 width = WIDTH ? WIDTH : a.width;
    // The processor's own prefetcher follows a list that leaves few cache lines out.
    const u64 reach = a.rows ? u64(a.rows[end - 1]) - u64(a.rows[begin]) : 0;
    const bool scattered = reach > u64(end - begin) * (WIDTH ? 16 / WIDTH : 1);
    for (i64 next = begin; next < end;) {
        Batch batch;
        batch.count = 0;
        for (; next < end && batch.count < LANES; ++next) {
            if (scattered && next + AHEAD < a.listed) prefetch_row(a, a.rows[next + AHEAD], width);
            const i64 row = a.rows ? a.rows[next] : next;
            if (u64(row) >= u64(a.row_count)) continue;
            if (a.rule.skip_zero_rows && is_zero(a.grad + row * width, width)) continue;
            batch.rows[batch.count++] = row;
        }
        if (!batch.count) break;
        for (int i = batch.count; i < LANES; ++i) batch.rows[i] = batch.rows[i - 1];
        batch.is_run = batch.rows[LANES - 1] == batch.rows[0] + LANES - 1;
        if (batch.is_run)
            for (int i = 1; i < LANES - 1; ++i) batch.is_run &= batch.rows[i] == batch.rows[0] + i;
        const Floats sizes = row_step_sizes(a, batch);
        if constexpr (WIDTH > 0) step_narrow<WIDTH>(a, batch, sizes);
        else for (int i = 0; i < batch.count; ++i) step_wide(a, batch.rows[i], broadcast(sizes[i]));
    }
}

}  // namespace

RECON_CPU_KERNEL(adam_flat, AdamArgs) {
    constexpr i64 GRAIN = 1 << 16;
    parallel_for(a.row_count * a.width, GRAIN, [&](i64 begin, i64 end) {
        while (begin < end) {
            const i64 phase = begin % a.rate_period, count = lesser(end - begin, a.rate_period - phase);
            step_elements(a, begin, phase, count);
            begin += count;
        }
    });
}

RECON_CPU_KERNEL(adam_rows, AdamArgs) {
    constexpr void (*by_width[])(AdamArgs, i64, i64) = {step_rows<0>, step_rows<1>, step_rows<2>, step_rows<3>, step_rows<4>};
    const auto step_some = by_width[a.width <= 4 ? a.width : 0];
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
    for (i64 word = 0; word < words; ++word)
        for (u64 bits = a.seen[word]; bits; bits &= bits - 1) *out++ = word * 64 + __builtin_ctzll(bits);
    *a.found = out - a.distinct;
}
