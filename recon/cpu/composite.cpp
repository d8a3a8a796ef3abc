// Interpolates features at samples, and composites them along rays.
#include "cpu/channels.h"
#include "cpu/parallel.h"
#include "kernels/composite.h"

RECON_CPU_KERNEL(interpolate, InterpolateArgs) {
    const auto corners_of = [&](i64 i) { return a.corners + 8 * i64(a.samples.places[lesser(i, a.samples.count - 1) * PLACE_SIZE + CELL]); };
    with_channels(a.channels, [&](auto channels) {
        using C = decltype(channels);
        parallel_for(a.samples.count, 2048, [&](i64 begin, i64 end) {
            for (i64 i = begin; i < end; ++i) {
                __builtin_prefetch(corners_of(i + 24));
                const i32 *rows = corners_of(i), *ahead = corners_of(i + 8);
                RECON_EACH(corner, 8) C::prefetch(a.table, ahead[corner]);
                float weights[8];
                trilinear_weights(a.samples.values + i * SAMPLE_SIZE + FX, weights);
                RECON_EACH(part, C::PARTS) {
                    typename C::Part sum = {};
                    RECON_EACH(corner, 8) sum += weights[corner] * C::get(a.table, rows[corner], part);
                    C::set(a.features, i, part, sum);
                }
            }
        });
    });
}

template <class Body> static void for_rays(const CompositeArgs& a, Body body) {
    with_channels(a.channels, [&](auto channels) {
        parallel_for(a.samples.rays, 256, [&](i64 begin, i64 end) {
            for (i64 ray = begin; ray < end; ++ray) body(channels, ray, a.samples.starts[ray], a.samples.starts[ray + 1]);
        });
    });
}

RECON_CPU_KERNEL(composite, CompositeArgs) {
    for_rays(a, [&](auto channels, i64 ray, i64 first, i64 end) {
        using C = decltype(channels);
        typename C::Part sums[C::PARTS] = {};
        float totals[RAY_TOTALS] = {};
        for (i64 i = first; i < end; ++i) {
            const float* sample = a.samples.values + i * SAMPLE_SIZE;
            RECON_EACH(part, C::PARTS) sums[part] += sample[SAMPLE_WEIGHT] * C::get(a.features, i, part);
            add_to_totals(sample, a.step, totals);
        }
        RECON_EACH(part, C::PARTS) C::set(a.sums, ray, part, sums[part]);
        RECON_EACH(k, RAY_TOTALS) a.totals[ray * RAY_TOTALS + k] = totals[k];
    });
}

RECON_CPU_KERNEL(composite_backward, CompositeArgs) {
    for_rays(a, [&](auto channels, i64 ray, i64 first, i64 end) {
        using C = decltype(channels);
        typename C::Part target = {}, pull = {};
        for (int c = 0; c < 3 && a.targets; ++c) target[c] = a.targets[4 * ray + c], pull[c] = 2.f * a.targets[4 * ray + 3];
        RayBackward backward;
        for (i64 i = end - 1; i >= first; --i) {
            const float* sample = a.samples.values + i * SAMPLE_SIZE;
            typename C::Part products = {};
            RECON_EACH(part, C::PARTS) {
                const auto features = C::get(a.features, i, part), d_sum = C::get(a.d_sums, ray, part);
                products += features * d_sum;
                C::set(a.d_features, i, part, sample[SAMPLE_WEIGHT] * (part ? d_sum : d_sum + pull * (features - target)));
            }
            float d_weight = 0.f;
            RECON_EACH(lane, C::WIDTH) d_weight += products[lane];
            a.d_log_density[i] = backward.next(sample, d_weight, a.totals + ray * RAY_TOTALS, a.d_totals + ray * RAY_TOTALS, a.step);
        }
    });
}

RECON_CPU_KERNEL(thin, ThinArgs) {
    const auto is_kept = [&](i64 i) {
        const float* sample = a.samples.values + i * SAMPLE_SIZE;
        const float phase = float(a.samples.places[i * PLACE_SIZE + RAY] * 159 & 255) / 256;  // by the golden ratio
        const float light = sample[LIGHT_LEFT] * a.marks + phase;
        return light - float(int(light)) + sample[SAMPLE_WEIGHT] * a.marks >= 1.f;
    };
    const i64* starts = a.samples.starts;
    constexpr i64 RUN = 512;
    // A run lists its samples where its own begin, and then moves them up behind the run before.
    parallel_for(a.samples.rays, RUN, [&](i64 begin, i64 end) {
        i64 count = 0, ray = begin;
        for (i64 i = starts[begin]; ray < end; a.thinned.starts[++ray] = count)
            for (; i < starts[ray + 1]; ++i) a.kept[starts[begin] + count] = i, count += is_kept(i);
    });
    a.thinned.starts[0] = 0;
    for (i64 begin = 0; begin < a.samples.rays; begin += RUN) {
        const i64 end = lesser(begin + RUN, a.samples.rays), first = a.thinned.starts[begin];
        std::memmove(a.kept + first, a.kept + starts[begin], a.thinned.starts[end] * sizeof(i64));
        for (i64 ray = begin; ray < end; ++ray) a.thinned.starts[ray + 1] += first;
    }
    parallel_for(a.thinned.starts[a.samples.rays], 4096, [&](i64 begin, i64 end) {
        for (i64 to = begin; to < end; ++to) {
            const float* sample = a.samples.values + a.kept[to] * SAMPLE_SIZE;
            std::memcpy(a.thinned.places + to * PLACE_SIZE, a.samples.places + a.kept[to] * PLACE_SIZE, 4 * PLACE_SIZE);
            std::memcpy(a.thinned.values + to * SAMPLE_SIZE, sample, 4 * SAMPLE_SIZE);
            a.gains[to] = 1.f / lesser(sample[SAMPLE_WEIGHT] * a.marks, 1.f);
        }
    });
}
