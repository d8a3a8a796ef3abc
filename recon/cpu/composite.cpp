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
            add_to_totals(sample, totals);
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
        typename C::Part d_sums[C::PARTS] = {};
        if (a.d_channels == C::COUNT) RECON_EACH(part, C::PARTS) d_sums[part] = C::get(a.d_sums, ray, part);
        else for (int c = 0; c < a.d_channels; ++c) d_sums[c / C::WIDTH][c % C::WIDTH] = a.d_sums[ray * a.d_channels + c];
        RayBackward backward;
        for (i64 i = end - 1; i >= first; --i) {
            const float* sample = a.samples.values + i * SAMPLE_SIZE;
            typename C::Part products = {};
            RECON_EACH(part, C::PARTS) {
                const auto features = C::get(a.features, i, part), d_sum = d_sums[part];
                products += features * d_sum;
                C::set(a.d_features, i, part, sample[SAMPLE_WEIGHT] * (part ? d_sum : d_sum + pull * (features - target)));
            }
            a.d_log_density[i] = backward.next(sample, C::sum(products), a.totals + ray * RAY_TOTALS, a.d_totals + ray * RAY_TOTALS);
        }
    });
}

RECON_CPU_KERNEL(premultiply, PremultiplyArgs) {
    for (i64 ray = 0; ray < a.rays; ++ray) premultiply_ray(a, ray);
}

RECON_CPU_KERNEL(premultiply_backward, PremultiplyArgs) {
    for (i64 ray = 0; ray < a.rays; ++ray) premultiply_ray_backward(a, ray);
}

RECON_CPU_KERNEL(thin, ThinArgs) {
    const i64* starts = a.samples.starts;
    i64* kept = a.kept;
    constexpr i64 RUN = 512;
    // A run lists its samples where its own begin, and then moves them up behind the run before.
    parallel_for(a.samples.rays, RUN, [&](i64 begin, i64 end) {
        i64 count = 0, ray = begin;
        for (i64 i = starts[begin]; ray < end; a.thinned.starts[++ray] = count)
            for (; i < starts[ray + 1]; ++i) kept[starts[begin] + count] = i, count += is_kept(a, i);
    });
    a.thinned.starts[0] = 0;
    for (i64 begin = 0; begin < a.samples.rays; begin += RUN) {
        const i64 end = lesser(begin + RUN, a.samples.rays), first = a.thinned.starts[begin];
        std::memmove(kept + first, kept + starts[begin], a.thinned.starts[end] * sizeof(i64));
        for (i64 ray = begin; ray < end; ++ray) a.thinned.starts[ray + 1] += first;
    }
    parallel_for(a.thinned.starts[a.samples.rays], 4096, [&](i64 begin, i64 end) {
        for (i64 to = begin; to < end; ++to)
            keep_sample(a, kept[to], to, [](float* __restrict into, const float* __restrict from, i64 size, float gain) {
                for (i64 quad = 0; quad < size; quad += 4) RECON_EACH(c, 4) into[quad + c] = gain * from[quad + c];
            });
    });
}
