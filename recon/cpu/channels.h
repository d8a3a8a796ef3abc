// Rows of features as a few vectors, for each width that a voxel grid may have.
#pragma once

#include "cpu/simd.h"

template <int WIDTH> struct VectorOf {
    typedef float Type __attribute__((vector_size(4 * WIDTH)));
};

template <int CHANNELS> struct Channels {
    static constexpr int COUNT = CHANNELS, WIDTH = CHANNELS < LANES ? CHANNELS : LANES, PARTS = CHANNELS / WIDTH;
    using Part = typename VectorOf<WIDTH>::Type;

    static RECON_FN Part get(const float* table, i64 row, int part) { return load<Part>(table + row * COUNT + part * WIDTH); }
    static RECON_FN void set(float* table, i64 row, int part, Part value) { store(table + row * COUNT + part * WIDTH, value); }
    static RECON_FN void add(float* table, i64 row, int part, Part value) { set(table, row, part, get(table, row, part) + value); }
    static RECON_FN float sum(Part value) {
        if constexpr (WIDTH == LANES) return lane_sum(value);
        float total = 0.f;
        RECON_EACH(lane, WIDTH) total += value[lane];
        return total;
    }
    static RECON_FN void prefetch(const float* table, i64 row) {
        RECON_EACH(line, (COUNT + 15) / 16) __builtin_prefetch(table + row * COUNT + 16 * line);
    }
};

template <class Body> void with_channels(i64 channels, Body body) {
    if (channels == 4) body(Channels<4>());
    if (channels == 16) body(Channels<16>());
    if (channels == 32) body(Channels<32>());
}
