// Adds samples' gradients to their cells' corners, and lists the rows touched.
//
// Samples are sorted by slab. Slabs two apart share no corner, so the even ones run in parallel and then the odd
// ones: no atomics, a slab's rows stay in cache, and the order of every sum is fixed.
#include "cpu/channels.h"
#include "cpu/counting_sort.h"
#include "kernels/composite.h"

static RECON_FN void add_density_variation(const ScatterArgs& a, const i32* rows) {
    RECON_EACH(axis, 3) {
        const i64 first = rows[0], other = rows[1 << axis];
        const float slope = a.density_variation * variation_slope(a.log_density[first], a.log_density[other]);
        a.density_gradient[first] += slope;
        a.density_gradient[other] -= slope;
    }
}

template <class C> static RECON_FN void add_feature_variation(const ScatterArgs& a, const i32* rows) {
    RECON_EACH(axis, 3) {
        const i64 first = rows[0], other = rows[1 << axis];
        RECON_EACH(part, C::PARTS) {
            const auto slopes = a.feature_variation * variation_slope(C::get(a.table, first, part), C::get(a.table, other, part));
            C::add(a.feature_gradient, first, part, slopes);
            C::add(a.feature_gradient, other, part, -slopes);
        }
    }
}

template <class C> static void scatter_slab(const ScatterArgs a, i64 slab) {
    const i64 end = a.slab_starts[slab + 1];
    const auto sample_at = [&](i64 position) { return i64(a.order[lesser(position, end - 1)]); };
    const auto cell_at = [&](i64 position) { return i64(a.samples.places[sample_at(position) * PLACE_SIZE + CELL]); };
    for (i64 position = a.slab_starts[slab]; position < end; ++position) {
        __builtin_prefetch(a.samples.places + sample_at(position + 32) * PLACE_SIZE);
        __builtin_prefetch(a.corners + 8 * cell_at(position + 16));
        const i64 next = sample_at(position + 8), i = sample_at(position), cell = cell_at(position);
        const i32 *ahead = a.corners + 8 * cell_at(position + 8), *rows = a.corners + 8 * cell;
        __builtin_prefetch(a.samples.values + next * SAMPLE_SIZE);

        const float* sample = a.samples.values + i * SAMPLE_SIZE;
        float weights[8];
        trilinear_weights(sample + FX, weights);
        __builtin_prefetch(a.d_log_density + next);
        RECON_EACH(pair, 4) __builtin_prefetch(a.density_gradient + ahead[2 * pair]);
        const float d_log_density = a.d_log_density[i];
        RECON_EACH(corner, 8) a.density_gradient[rows[corner]] += weights[corner] * d_log_density;
        if (a.density_variation != 0.f) {
            RECON_EACH(pair, 3) __builtin_prefetch(a.log_density + ahead[2 * pair]);
            add_density_variation(a, rows);
        }
        if (a.touched) RECON_EACH(corner, 8) a.touched[rows[corner]] = true;
        if (a.tallies) {
            __builtin_prefetch(a.tallies + TALLY_SIZE * cell_at(position + 8));
            float tallies[TALLY_SIZE];
            sample_tallies(a, i, tallies);
            RECON_EACH(k, TALLY_SIZE) a.tallies[TALLY_SIZE * cell + k] += tallies[k];
        }
        if (!a.d_features) continue;

        C::prefetch(a.d_features, next);
        RECON_EACH(corner, 8) C::prefetch(a.feature_gradient, ahead[corner]);
        RECON_EACH(part, C::PARTS) {
            const auto d_features = C::get(a.d_features, i, part);
            RECON_EACH(corner, 8) C::add(a.feature_gradient, rows[corner], part, weights[corner] * d_features);
        }
        if (a.feature_variation != 0.f) {
            for (int corner : {0, 1, 2, 4}) C::prefetch(a.table, ahead[corner]);
            add_feature_variation<C>(a, rows);
        }
    }
}

RECON_CPU_KERNEL(scatter, ScatterArgs) {
    counting_sort(a.samples.count, a.slabs, a.slices, a.histograms, a.slab_starts, [&](i64 i, auto place) {
        const i32 position = place(a.samples.places[i * PLACE_SIZE + SLAB]);
        if (position >= 0) a.order[position] = i32(i);
    });
    with_channels(a.channels, [&](auto channels) {
        for (int parity : {0, 1})
            parallel_for((a.slabs + 1 - parity) / 2, 1, [&](i64 half, i64) { scatter_slab<decltype(channels)>(a, 2 * half + parity); });
    });
}

RECON_CPU_KERNEL(list_touched, TouchedArgs) {
    parallel_for(a.count, a.run_length, [&](i64 begin, i64 end) {
        i32 total = 0;
        for (i64 row = begin; row < end; ++row) total += reinterpret_cast<const u8*>(a.touched)[row];
        a.run_totals[begin / a.run_length + 1] = total;
    });
    a.run_totals[0] = 0;
    for (i64 run = 0; run < divide_up(a.count, a.run_length); ++run) a.run_totals[run + 1] += a.run_totals[run];
    parallel_for(a.count, a.run_length, [&](i64 begin, i64 end) {
        i64 *out = a.rows + a.run_totals[begin / a.run_length], row = begin;
        for (; row + 64 <= end; row += 64) {
            u64 bits = 0;  // the product gathers eight bytes' low bits
            RECON_EACH(word, 8) bits |= load<u64>(a.touched + row + 8 * word) * 0x0102040810204080ull >> 56 << 8 * word;
            for (; bits; bits &= bits - 1) *out++ = row + __builtin_ctzll(bits);
        }
        for (; row < end; ++row)
            if (a.touched[row]) *out++ = row;
        std::fill(a.touched + begin, a.touched + end, false);
    });
}
