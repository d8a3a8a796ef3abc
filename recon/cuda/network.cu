// The colour network, fused: a tile of rows goes through all layers in shared memory. The backward pass runs the
// layers again, which moves far fewer bytes than keeping them would.
#include "cuda/warp.cuh"
#include "kernels/harmonics.h"
#include "kernels/march.h"
#include "kernels/network.h"

constexpr int THREADS = 128, SLICE_LANES = 4;
constexpr int TILE_SIZE = 2048;  // rows times width

using Quad = Row<float, 4>;

// finish(i, j, sums) receives Σₖ left(i, k)·right[k][j…j + 3], for all i < M and every fourth j < N.
template <int M, int K, int N, int STRIDE, class Left, class Finish>
RECON_FN void multiply(Left left, const float (*right)[STRIDE], Finish finish) {
    constexpr int DOWN = M * N >= 16 * THREADS ? 4 : M * N >= 8 * THREADS ? 2 : 1;
    for (int item = threadIdx.x; item < M / DOWN * (N / 4); item += THREADS) {
        const int i = item / (N / 4), j = item % (N / 4) * 4;
        Quad sums[DOWN] = {};
#pragma unroll 4
        for (int k = 0; k < K; ++k) {
            const Quad values = load_row<4>(&right[k][j], 0);
            RECON_EACH(down, DOWN) RECON_EACH(c, 4) sums[down].at[c] += left(i + down * (M / DOWN), k) * values.at[c];
        }
        RECON_EACH(down, DOWN) finish(i + down * (M / DOWN), j, sums[down]);
    }
    __syncthreads();
}

// A row's unit direction, and one over its length.
RECON_FN float read_direction(const NetworkArgs& a, i64 ray, float* unit) {
    RECON_EACH(i, 3) unit[i] = a.directions[3 * ray + i];
    const float inverse_length = 1.f / square_root(dot3(unit, unit) + 1e-30f);
    RECON_EACH(i, 3) unit[i] *= inverse_length;
    return inverse_length;
}

RECON_FN i64 ray_of(const NetworkArgs& a, i64 row) { return a.places ? a.places[row * PLACE_SIZE + RAY] : row; }

// Rows are padded by four floats, which keeps them aligned and spreads them over the banks.
template <int W> struct alignas(16) Tile {
    static constexpr int ROWS = TILE_SIZE / W;
    float layer[W][W + 4], inputs[ROWS][INPUTS + 4], first[ROWS][W + 4], second[ROWS][W + 4], outputs[ROWS][OUTPUTS];

    // Copies a (K, N) matrix into `layer`, given its strides.
    template <int K, int N> RECON_FN void stage(const float* weights, int down, int across) {
        for (int at = threadIdx.x; at < K * N; at += THREADS) layer[at / N][at % N] = __ldg(weights + at / N * down + at % N * across);
        __syncthreads();
    }

    // Leaves the colours in `outputs`. Rows past the end repeat the last one.
    RECON_FN void forward(const NetworkArgs& a, i64 start, i64 count) {
        for (int at = threadIdx.x; at < ROWS * FEATURES; at += THREADS)
            inputs[at / FEATURES][at % FEATURES] = a.features[lesser(start + at / FEATURES, count - 1) * FEATURES + at % FEATURES];
        if (threadIdx.x < ROWS) {
            float unit[3], *basis = inputs[threadIdx.x] + FEATURES;
            read_direction(a, ray_of(a, lesser(start + threadIdx.x, count - 1)), unit);
            basis[0] = 1.f;
            harmonics(unit, basis + 1);
        }
        const auto rectified_into = [](float(*hidden)[W + 4]) {
            return [=](int i, int j, const Quad& sums) { RECON_EACH(c, 4) hidden[i][j + c] = greater(sums.at[c], 0.f); };
        };
        stage<INPUTS, W>(a.weights, W, 1);
        multiply<ROWS, INPUTS, W>([&](int i, int k) { return inputs[i][k]; }, layer, rectified_into(first));
        stage<W, W>(a.weights + INPUTS * W, W, 1);
        multiply<ROWS, W, W>([&](int i, int k) { return first[i][k]; }, layer, rectified_into(second));
        stage<W, OUTPUTS>(a.weights + (INPUTS + W) * W, 1, W);
        multiply<ROWS, W, OUTPUTS>([&](int i, int k) { return second[i][k]; }, layer, [&](int i, int, const Quad& sums) {
            RECON_EACH(c, OUTPUTS) outputs[i][c] = 1.f / (1.f + power_of_two(c < 3 ? (sums.at[c] + inputs[i][c]) * -LOG2_E : 0.f));
        });
    }

    // Each layer's values give way to their gradients, from the last layer to the first.
    RECON_FN void backward(const NetworkArgs& a, i64 start, i64 count, float* d_weights) {
        for (int at = threadIdx.x; at < ROWS * OUTPUTS; at += THREADS) {
            float& color = outputs[at / OUTPUTS][at % OUTPUTS];
            color = start + at / OUTPUTS < count && at % OUTPUTS < 3 ? a.d_colors[start * OUTPUTS + at] * color * (1.f - color) : 0.f;
        }
        const auto added_to = [](float* total) {
            return [=](int i, int j, const Quad& sums) { RECON_EACH(c, 4) total[i * W + j + c] += sums.at[c]; };
        };
        const auto gated_into = [](float(*hidden)[W + 4]) {
            return [=](int i, int j, const Quad& sums) { RECON_EACH(c, 4) hidden[i][j + c] = hidden[i][j + c] > 0.f ? sums.at[c] : 0.f; };
        };
        stage<3, W>(a.weights + (INPUTS + W) * W, W, 1);
        multiply<3, ROWS, W>([&](int i, int k) { return outputs[k][i]; }, second, added_to(d_weights + (INPUTS + W) * W));
        multiply<ROWS, 3, W>([&](int i, int k) { return outputs[i][k]; }, layer, gated_into(second));
        stage<W, W>(a.weights + INPUTS * W, 1, W);
        multiply<W, ROWS, W>([&](int i, int k) { return first[k][i]; }, second, added_to(d_weights + INPUTS * W));
        multiply<ROWS, W, W>([&](int i, int k) { return second[i][k]; }, layer, gated_into(first));
        stage<W, INPUTS>(a.weights, 1, W);
        multiply<INPUTS, ROWS, W>([&](int i, int k) { return inputs[k][i]; }, first, added_to(d_weights));
        multiply<ROWS, W, INPUTS>([&](int i, int k) { return first[i][k]; }, layer, [&](int i, int j, const Quad& sums) {
            RECON_EACH(c, 4) inputs[i][j + c] = sums.at[c] + (j ? 0.f : outputs[i][c]);
        });
        for (int at = threadIdx.x; at < ROWS * FEATURES && start + at / FEATURES < count; at += THREADS)
            a.d_features[start * FEATURES + at] = inputs[at / FEATURES][at % FEATURES];
        if (a.d_directions && threadIdx.x < ROWS && start + threadIdx.x < count) {
            float unit[3], d_unit[3];
            const i64 ray = ray_of(a, start + threadIdx.x);
            const float inverse_length = read_direction(a, ray, unit);
            harmonics_backward(unit, inputs[threadIdx.x] + FEATURES + 1, d_unit);
            const float along = dot3(d_unit, unit);
            RECON_EACH(i, 3) atomicAdd(a.d_directions + 3 * ray + i, (d_unit[i] - along * unit[i]) * inverse_length);
        }
        __syncthreads();
    }

    RECON_FN void shade(const NetworkArgs& a, i64 count) {
        const i64 start = i64(blockIdx.x) * ROWS;
        if (start >= count) return;
        forward(a, start, count);
        if (threadIdx.x < ROWS && start + threadIdx.x < count) store_row(a.colors, start + threadIdx.x, load_row<OUTPUTS>(outputs[threadIdx.x], 0));
    }

    // A block is a slice: it takes tiles in turn, and has its own sum of the weights' gradient.
    RECON_FN void learn(const NetworkArgs& a, i64 count) {
        constexpr int SIZE = (INPUTS + W + OUTPUTS) * W;
        float* d_weights = a.d_weights + i64(blockIdx.x) * SIZE;
        for (int at = threadIdx.x; at < SIZE; at += THREADS) d_weights[at] = 0.f;
        for (i64 start = i64(blockIdx.x) * ROWS; start < count; start += a.slices * ROWS) {
            forward(a, start, count);
            backward(a, start, count, d_weights);
        }
    }
};

union Tiles {
    Tile<32> narrow;
    Tile<64> wide;
};

RECON_FN i64 rows_in_use(const NetworkArgs& a) { return a.used ? *a.used : a.count; }

extern "C" __global__ void __launch_bounds__(THREADS, 2) network(const __grid_constant__ NetworkArgs a) {
    __shared__ Tiles tiles;
    a.width == 32 ? tiles.narrow.shade(a, rows_in_use(a)) : tiles.wide.shade(a, rows_in_use(a));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) network_backward(const __grid_constant__ NetworkArgs a) {
    __shared__ Tiles tiles;
    a.width == 32 ? tiles.narrow.learn(a, rows_in_use(a)) : tiles.wide.learn(a, rows_in_use(a));
}

// Leaves the sum in the first slice. A few lanes share a weight.
extern "C" __global__ void __launch_bounds__(THREADS, 2) sum_slices(const __grid_constant__ NetworkArgs a) {
    const i64 size = (INPUTS + a.width + OUTPUTS) * a.width, weight = thread_number() / SLICE_LANES;
    if (weight >= size) return;
    float sum = 0.f;
    for (i64 slice = Lanes<SLICE_LANES>::rank(); slice < a.slices; slice += SLICE_LANES) sum += a.d_weights[slice * size + weight];
    sum = Lanes<SLICE_LANES>::sum(sum);
    if (Lanes<SLICE_LANES>::rank() == 0) a.d_weights[weight] = sum;
}
