// Adds samples' gradients to their cells' corners, and lists the rows touched.
#include "cuda/warp.cuh"
#include "kernels/composite.h"

constexpr int THREADS = 256;
constexpr int ROUNDS = 16;  // a warp lists this many rows a lane

// Total variation between two elements of a table, as a mean over the samples.
RECON_FN void add_variation(const ScatterArgs& a, const float* table, float* gradient, i64 first, i64 other, float weight) {
    const float slope = weight / float(samples_in_use(a.samples)) * variation_slope(table[first], table[other]);
    atomicAdd(gradient + first, slope);
    atomicAdd(gradient + other, -slope);
}

// A thread a corner of a sample.
extern "C" __global__ void __launch_bounds__(THREADS, 4) scatter_density(const __grid_constant__ ScatterArgs a) {
    const i64 i = thread_number() / 8;
    if (i >= samples_in_use(a.samples)) return;
    const int corner = threadIdx.x % 8;
    const i64 cell = a.samples.places[i * PLACE_SIZE + CELL], row = a.corners[8 * cell + corner];
    const auto sample = load_row<SAMPLE_SIZE>(a.samples.values, i);
    float weights[8], weight = 0.f;
    trilinear_weights(sample.at + FX, weights);
    RECON_EACH(each, 8) weight = each == corner ? weights[each] : weight;  // an index would put them in memory
    atomicAdd(a.density_gradient + row, weight * a.d_log_density[i]);
    if (a.touched) a.touched[row] = true;
    if (a.tallies && corner == 0) {
        float tallies[TALLY_SIZE];
        sample_tallies(a, i, tallies);
        RECON_EACH(k, TALLY_SIZE) atomicAdd(a.tallies + TALLY_SIZE * cell + k, tallies[k]);
    }
    if (a.density_variation != 0.f && __popc(corner) == 1)
        add_variation(a, a.log_density, a.density_gradient, a.corners[8 * cell], row, a.density_variation);
}

// A thread a channel of a sample, so that a row's atomics travel together. `channels` is a power of two.
extern "C" __global__ void __launch_bounds__(THREADS, 4) scatter_features(const __grid_constant__ ScatterArgs a) {
    const int channels = int(a.channels), channel = threadIdx.x & (channels - 1);
    const i64 i = thread_number() >> (__ffs(channels) - 1);
    if (i >= samples_in_use(a.samples)) return;
    const auto corners = load_row<8>(a.corners, a.samples.places[i * PLACE_SIZE + CELL]);
    const auto element = [&](int corner) { return i64(corners.at[corner]) * channels + channel; };
    float weights[8];
    trilinear_weights(load_row<SAMPLE_SIZE>(a.samples.values, i).at + FX, weights);
    const float gradient = a.d_features[thread_number()];
    if (gradient != 0.f) RECON_EACH(corner, 8) atomicAdd(a.feature_gradient + element(corner), weights[corner] * gradient);
    if (a.feature_variation != 0.f)
        RECON_EACH(axis, 3) add_variation(a, a.table, a.feature_gradient, element(0), element(1 << axis), a.feature_variation);
}

// Each warp packs its rows into the front of its own part of the list, and fills the rest of that with -1.
extern "C" __global__ void __launch_bounds__(THREADS, 3) list_touched(const __grid_constant__ TouchedArgs a) {
    const i64 first = thread_number() / WARP * (WARP * ROUNDS), end = lesser(first + WARP * ROUNDS, a.count);
    u32 own = 0;
    RECON_EACH(round, ROUNDS) {
        const i64 row = first + round * WARP + lane_index();
        own |= u32(row < end && a.touched[row]) << round;
    }
    i64 slot = first;
    RECON_EACH(round, ROUNDS) {
        const u32 lanes = __ballot_sync(ALL_LANES, own >> round & 1);
        if (own >> round & 1) {
            const i64 row = first + round * WARP + lane_index();
            a.rows[slot + rank_among(lanes)] = row;
            a.touched[row] = false;
        }
        slot += __popc(lanes);
    }
    for (slot += lane_index(); slot < end; slot += WARP) a.rows[slot] = -1;
}
