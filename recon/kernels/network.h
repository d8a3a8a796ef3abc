// The colour network: 16 features and 16 harmonics of the direction → two hidden layers with ReLU → RGB.
// Its output is added to the first three features, before a sigmoid. The constant harmonic serves as the bias.
#pragma once

#include "kernels/common.h"

constexpr int BLOCK = 64;  // rows that go through the layers together
constexpr int FEATURES = 16, INPUTS = 32, OUTPUTS = 4;  // the fourth output is padding

struct NetworkArgs {
    const float* weights;     // (INPUTS + width + OUTPUTS, width): two layers as input × output, the last transposed
    const float* features;    // (count, FEATURES)
    const float* directions;  // (rays, 3), of any length
    const i32* places;        // (count, PLACE_SIZE), which name each row's ray; null if rows are rays
    const i64* used;          // on a GPU, how many of the rows are in use; null if all are
    float* colors;            // (count, OUTPUTS)
    float* hidden;            // (count rounded up to BLOCK, 2, width), kept for the CPU's backward pass; or null
    const float* d_colors;
    float* d_features;
    float* d_weights;     // (slices, as weights)
    float* d_directions;  // or null. The CPU writes (count, 3), each row's part of its ray's; a GPU adds to (rays, 3)
    i64 count, width, slices;
};
