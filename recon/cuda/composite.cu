// Interpolates features at samples, and composites them along rays. Channels move in quads of 16 bytes.
#include "cuda/warp.cuh"
#include "kernels/composite.h"

constexpr int THREADS = 256;

// The lanes of one ray. A trained ray has too few samples to fill a warp.
constexpr int RAY_LANES = 8;
using RayLanes = Lanes<RAY_LANES>;
using Quad = Row<float, 4>;
using Sample = Row<float, SAMPLE_SIZE>;

// A thread a quad, so that neighbouring lanes read one row together. `channels` is a power of two.
extern "C" __global__ void __launch_bounds__(THREADS, 3) interpolate(const __grid_constant__ InterpolateArgs a) {
    const int quads = int(a.channels / 4), quad = threadIdx.x & (quads - 1);
    const i64 i = thread_number() >> (__ffs(quads) - 1);
    if (i >= samples_in_use(a.samples)) return;
    const auto corners = load_row<8>(a.corners, a.samples.places[i * PLACE_SIZE + CELL]);
    float weights[8];
    trilinear_weights(load_row<SAMPLE_SIZE>(a.samples.values, i).at + FX, weights);
    Quad sum = {};
    RECON_EACH(corner, 8) {
        const Quad values = load_row<4>(a.table, i64(corners.at[corner]) * quads + quad);
        RECON_EACH(c, 4) sum.at[c] += weights[corner] * values.at[c];
    }
    store_row(a.features, thread_number(), sum);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) composite(const __grid_constant__ CompositeArgs a) {
    const i64 ray = thread_number() / RAY_LANES;
    if (ray >= a.samples.rays) return;
    const i64 first = a.samples.starts[ray], end = a.samples.starts[ray + 1];

    Row<float, RAY_TOTALS> totals = {};
    float alpha = 0.f, path_sum = 0.f;
    for (i64 group = first; group < end; group += RAY_LANES) {
        const i64 i = group + RayLanes::rank();
        const Sample sample = i < end ? load_row<SAMPLE_SIZE>(a.samples.values, i) : Sample{};
        totals.at[ALPHA] = RayLanes::sum_before(sample.at[SAMPLE_WEIGHT], alpha);
        totals.at[PATH_SUM] = RayLanes::sum_before(sample.at[SAMPLE_WEIGHT] * sample.at[PATH], path_sum);
        add_to_totals(sample.at, totals.at);
    }
    totals.at[ALPHA] = alpha, totals.at[PATH_SUM] = path_sum;
    totals.at[DEPTH_SUM] = RayLanes::sum(totals.at[DEPTH_SUM]);
    totals.at[DISTORTION] = RayLanes::sum(totals.at[DISTORTION]);
    if (RayLanes::rank() == 0) store_row(a.totals, ray, totals);

    const int quads = int(a.channels / 4);
    for (int quad = 0; quad < quads; ++quad) {
        Quad sum = {};
        for (i64 i = first + RayLanes::rank(); i < end; i += RAY_LANES) {
            const Quad features = load_row<4>(a.features, i * quads + quad);
            RECON_EACH(c, 4) sum.at[c] += a.samples.values[i * SAMPLE_SIZE + SAMPLE_WEIGHT] * features.at[c];
        }
        RECON_EACH(c, 4) sum.at[c] = RayLanes::sum(sum.at[c]);
        if (RayLanes::rank() == 0) store_row(a.sums, ray * quads + quad, sum);
    }
}

// Writes the gradient of a sample's features, and returns what reaches its weight through them.
RECON_FN float features_backward(const CompositeArgs& a, i64 ray, i64 i, float weight) {
    const int quads = int(a.channels / 4);
    float d_weight = 0.f;
    for (int quad = 0; quad < quads; ++quad) {
        const Quad features = load_row<4>(a.features, i * quads + quad);
        Quad d;
        RECON_EACH(c, 4) d.at[c] = 4 * quad + c < a.d_channels ? a.d_sums[ray * a.d_channels + 4 * quad + c] : 0.f;
        RECON_EACH(c, 4) d_weight += features.at[c] * d.at[c];
        if (a.targets && quad == 0) {
            const Quad target = load_row<4>(a.targets, ray);
            RECON_EACH(c, 3) d.at[c] += 2.f * target.at[3] * (features.at[c] - target.at[c]);
        }
        RECON_EACH(c, 4) d.at[c] *= weight;
        store_row(a.d_features, i * quads + quad, d);
    }
    return d_weight;
}

// From far to near. Scans give each lane the state that a walk along the ray would have at its sample.
extern "C" __global__ void __launch_bounds__(THREADS, 3) composite_backward(const __grid_constant__ CompositeArgs a) {
    const i64 ray = thread_number() / RAY_LANES;
    if (ray >= a.samples.rays) return;
    const auto totals = load_row<RAY_TOTALS>(a.totals, ray), d_totals = load_row<RAY_TOTALS>(a.d_totals, ray);
    const i64 first = a.samples.starts[ray];
    RayBackward carried;
    for (i64 last = a.samples.starts[ray + 1] - 1; last >= first; last -= RAY_LANES) {
        const i64 i = last - RayLanes::rank();
        const Sample sample = i >= first ? load_row<SAMPLE_SIZE>(a.samples.values, i) : Sample{};
        const float weight = sample.at[SAMPLE_WEIGHT], d_weight = i >= first ? features_backward(a, ray, i, weight) : 0.f;
        RayBackward walk;
        walk.alpha_behind = RayLanes::sum_before(weight, carried.alpha_behind);
        walk.path_behind = RayLanes::sum_before(weight * sample.at[PATH], carried.path_behind);
        RayBackward trial = walk;  // finds this sample's own share of the loss
        trial.next(sample.at, d_weight, totals.at, d_totals.at);
        walk.loss_behind = RayLanes::sum_before(trial.loss_behind, carried.loss_behind);
        if (i >= first) a.d_log_density[i] = walk.next(sample.at, d_weight, totals.at, d_totals.at);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) premultiply(const __grid_constant__ PremultiplyArgs a) {
    if (thread_number() < a.rays) premultiply_ray(a, thread_number());
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) premultiply_backward(const __grid_constant__ PremultiplyArgs a) {
    if (thread_number() < a.rays) premultiply_ray_backward(a, thread_number());
}
