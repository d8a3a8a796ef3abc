// The colour network, fused: a block of rows goes through all layers while it is in the first-level cache.
#include <algorithm>

#include "cpu/columns.h"
#include "cpu/parallel.h"
#include "kernels/harmonics.h"
#include "kernels/march.h"
#include "kernels/network.h"

// finish(i, j, sum) receives a vector of Σₖ left(i, k)·right[k][j…], for all i < M and j < N.
template <int M, int K, int N, class Left, class Finish>
static RECON_FN void multiply(Left left, const float* right, int right_stride, Finish finish) {
    constexpr int ACROSS = N / LANES < 2 ? 1 : 2, DOWN = 4;
    for (int i = 0; i < M; i += DOWN)
        for (int j = 0; j < N; j += ACROSS * LANES) {
            Floats sums[DOWN][ACROSS] = {};
#pragma GCC unroll 4
            for (int k = 0; k < K; ++k)
                RECON_EACH(down, DOWN) RECON_EACH(across, ACROSS)
                    sums[down][across] += left(i + down, k) * load(right + k * right_stride + j + across * LANES);
            RECON_EACH(down, DOWN) RECON_EACH(across, ACROSS) finish(i + down, j + across * LANES, sums[down][across]);
        }
}

// The unit directions of LANES rows from `first`, and one over their lengths. Rows past the end repeat the last one.
static RECON_FN Floats read_directions(const NetworkArgs& a, i64 first, Floats* unit) {
    Rows rays;
    RECON_EACH(lane, LANES) {
        const i64 row = lesser(first + lane, a.count - 1);
        rays.index[lane] = a.places ? a.places[row * PLACE_SIZE + RAY] : row;
    }
    load_columns<3>(a.directions, rays, unit);
    const Floats inverse_length = 1.f / square_root(dot3(unit, unit) + 1e-30f);
    RECON_EACH(i, 3) unit[i] *= inverse_length;
    return inverse_length;
}

static RECON_FN Rows consecutive(i64 first, i64 count) {
    Rows rows;
    RECON_EACH(lane, LANES) rows.index[lane] = first + lane;
    rows.count = int(lesser<i64>(count, LANES));
    return rows;
}

static void read_inputs(const NetworkArgs& a, i64 first, float (*inputs)[INPUTS]) {
    for (int group = 0; group < BLOCK; group += LANES) {
        RECON_EACH(lane, LANES)
            std::memcpy(inputs[group + lane], a.features + lesser(first + group + lane, a.count - 1) * FEATURES, 4 * FEATURES);
        Floats unit[3], basis[1 + SH_REST];
        read_directions(a, first + group, unit);
        basis[0] = broadcast(1.f);
        harmonics(unit, basis + 1);
        write_columns<1 + SH_REST, REPLACE>(inputs[0] + FEATURES, consecutive(group, LANES), basis, INPUTS);
    }
}

template <int W> static void forward_block(const NetworkArgs& a, i64 first) {
    alignas(64) float inputs[BLOCK][INPUTS], own[BLOCK][2][W], logits[BLOCK * OUTPUTS];
    float(*hidden)[2][W] = a.hidden ? reinterpret_cast<float(*)[2][W]>(a.hidden) + first : own;
    const float *second = a.weights + INPUTS * W, *last = second + W * W;
    read_inputs(a, first, inputs);
    multiply<BLOCK, INPUTS, W>([&](int i, int k) { return inputs[i][k]; }, a.weights, W,
                               [&](int i, int j, Floats sum) { store(&hidden[i][0][j], greater(sum, Floats{})); });
    multiply<BLOCK, W, W>([&](int i, int k) { return hidden[i][0][k]; }, second, W,
                          [&](int i, int j, Floats sum) { store(&hidden[i][1][j], greater(sum, Floats{})); });
    for (int i = 0; i < BLOCK; i += LANES / OUTPUTS) {
        Floats products[LANES] = {}, diffuse = {};
        RECON_EACH(lane, LANES) if (lane % OUTPUTS < 3) {
            const int row = i + lane / OUTPUTS, c = lane % OUTPUTS;
            RECON_EACH(j, W / LANES) products[lane] += load(&hidden[row][1][j * LANES]) * load(last + c * W + j * LANES);
            diffuse[lane] = inputs[row][c];
        }
        store(logits + i * OUTPUTS, 1.f / (1.f + power_of_two((row_sums(products) + diffuse) * -LOG2_E)));
    }
    std::copy_n(logits, lesser<i64>(BLOCK, a.count - first) * OUTPUTS, a.colors + first * OUTPUTS);
}

template <int W> struct Transposed {
    alignas(64) float first[W][INPUTS], second[W][W];

    explicit Transposed(const float* weights) {
        for (int j = 0; j < W; ++j) {
            for (int k = 0; k < INPUTS; ++k) first[j][k] = weights[k * W + j];
            for (int k = 0; k < W; ++k) second[j][k] = weights[(INPUTS + k) * W + j];
        }
    }
};

template <int W> static void directions_backward(const NetworkArgs& a, const Transposed<W>& transposed, i64 first, const float (*d_first)[W]) {
    alignas(64) float d_harmonics[BLOCK][1 + SH_REST];
    multiply<BLOCK, W, 1 + SH_REST>([&](int i, int k) { return d_first[i][k]; }, transposed.first[0] + FEATURES, INPUTS,
                                    [&](int i, int j, Floats sum) { store(&d_harmonics[i][j], sum); });
    for (int group = 0; group < BLOCK && first + group < a.count; group += LANES) {
        Floats unit[3], d_basis[1 + SH_REST], d_unit[3];
        const Floats inverse_length = read_directions(a, first + group, unit);
        load_columns<1 + SH_REST>(d_harmonics[0], consecutive(group, LANES), d_basis);
        harmonics_backward(unit, d_basis + 1, d_unit);
        const Floats along = dot3(d_unit, unit);
        RECON_EACH(i, 3) d_unit[i] = (d_unit[i] - along * unit[i]) * inverse_length;
        write_columns<3, REPLACE>(a.d_directions, consecutive(first + group, a.count - first - group), d_unit);
    }
}

template <int W> static void backward_block(const NetworkArgs& a, const Transposed<W>& transposed, i64 first, float* d_weights) {
    alignas(64) float inputs[BLOCK][INPUTS], d_logits[BLOCK][OUTPUTS] = {}, d_first[BLOCK][W], d_second[BLOCK][W], d_inputs[BLOCK][FEATURES];
    const auto* hidden = reinterpret_cast<const float(*)[2][W]>(a.hidden) + first;
    const int rows = int(lesser<i64>(BLOCK, a.count - first));
    for (int line = 0; line < BLOCK * 2 * W; line += 16) __builtin_prefetch(hidden[0][0] + line, 0, 2);
    read_inputs(a, first, inputs);
    for (int i = 0; i < rows; ++i) RECON_EACH(c, 3) {
        const i64 at = (first + i) * OUTPUTS + c;
        d_logits[i][c] = a.d_colors[at] * a.colors[at] * (1.f - a.colors[at]);
    }
    const auto add_to = [](float* layer) { return [=](int i, int j, Floats sum) { store(layer + i * W + j, load(layer + i * W + j) + sum); }; };

    multiply<BLOCK, 3, W>([&](int i, int k) { return d_logits[i][k]; }, a.weights + (INPUTS + W) * W, W,
                          [&](int i, int j, Floats sum) { store(&d_second[i][j], where(load(&hidden[i][1][j]) > 0.f, sum)); });
    multiply<BLOCK, W, W>([&](int i, int k) { return d_second[i][k]; }, transposed.second[0], W,
                          [&](int i, int j, Floats sum) { store(&d_first[i][j], where(load(&hidden[i][0][j]) > 0.f, sum)); });
    multiply<BLOCK, W, FEATURES>([&](int i, int k) { return d_first[i][k]; }, transposed.first[0], INPUTS,
                                 [&](int i, int j, Floats sum) { store(&d_inputs[i][j], sum); });
    multiply<INPUTS, BLOCK, W>([&](int i, int k) { return inputs[k][i]; }, d_first[0], W, add_to(d_weights));
    multiply<W, BLOCK, W>([&](int i, int k) { return hidden[k][0][i]; }, d_second[0], W, add_to(d_weights + INPUTS * W));
    multiply<OUTPUTS, BLOCK, W>([&](int i, int k) { return d_logits[k][i]; }, hidden[0][1], 2 * W, add_to(d_weights + (INPUTS + W) * W));
    if (a.d_directions) directions_backward(a, transposed, first, d_first);

    for (int i = 0; i < rows; ++i) RECON_EACH(c, OUTPUTS) d_inputs[i][c] += d_logits[i][c];
    std::copy_n(d_inputs[0], rows * FEATURES, a.d_features + first * FEATURES);
}

// A slice is a fixed share of the blocks, with its own sum of the weights' gradient.
template <int W> static void backward_slices(const NetworkArgs& a) {
    const Transposed<W> transposed(a.weights);
    const i64 blocks = divide_up(a.count, BLOCK), size = (INPUTS + W + OUTPUTS) * W;
    parallel_for(a.slices, 1, [&](i64 slice, i64) {
        std::fill_n(a.d_weights + slice * size, size, 0.f);
        for (i64 block = blocks * slice / a.slices; block < blocks * (slice + 1) / a.slices; ++block)
            backward_block<W>(a, transposed, block * BLOCK, a.d_weights + slice * size);
    });
}

RECON_CPU_KERNEL(network, NetworkArgs) {
    parallel_for(a.count, 16 * BLOCK, [&](i64 begin, i64 end) {
        for (i64 first = begin; first < end; first += BLOCK) (a.width == 32 ? forward_block<32> : forward_block<64>)(a, first);
    });
}

RECON_CPU_KERNEL(network_backward, NetworkArgs) { (a.width == 32 ? backward_slices<32> : backward_slices<64>)(a); }
