// Leaves some splats out of a training step, and makes the others more opaque to make up for them.
#pragma once

#include "kernels/splat.h"

constexpr float FARTHEST_DROPPED = 10.f;  // a sky has nothing behind it to fill its holes

// A row is kept if its hash reaches the threshold. The hash is a multiply-add, by two numbers drawn in each step.
struct DropArgs {
    float* splats;  // (count, SPLAT_SIZE)
    i64 count;
    i64 factor, offset;
    i64 threshold;  // of 2³²
    float gain;     // on the logarithm of the opacity
};

RECON_FN void drop_row(const DropArgs& a, i64 row) {
    float* splat = a.splats + row * SPLAT_SIZE;
    if (!(splat[REACH_X] > 0.f && splat[DEPTH] < FARTHEST_DROPPED)) return;
    const bool kept = ((row * a.factor + a.offset) & 0xffffffffll) >= a.threshold;
    const float raised = lesser(splat[LOG_OPACITY] + a.gain, 0.f);
    const float wider = square_root((raised - LOG_MIN_ALPHA) / (splat[LOG_OPACITY] - LOG_MIN_ALPHA));
    splat[LOG_OPACITY] = raised;
    RECON_EACH(i, 2) splat[REACH_X + i] *= kept ? wider : 0.f;
}
