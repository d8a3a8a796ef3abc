// Bounds on the size and shape of Gaussians, and the fading of their opacity.
#pragma once

#include "kernels/projection.h"

// Sizes are logarithms.
struct ClampArgs {
    float* log_scales;      // (count, 3)
    float* opacity_logits;  // (count)
    const float* limits;    // (count): each one's largest size
    const float* history;   // (count, STATISTICS)
    i64 count;
    i64 in_full;       // otherwise only the limits apply
    float least;       // beside the limit
    float elongation;  // of the longest axis over the second. A disc may be as flat as it likes
    float fading;      // of a Gaussian that every view sees
};

RECON_FN void clamp_row(const ClampArgs& a, i64 row) {
    float* size = a.log_scales + 3 * row;
    const float limit = a.limits[row];
    RECON_EACH(i, 3) size[i] = lesser(size[i], limit);
    if (!a.in_full) return;
    RECON_EACH(i, 3) size[i] = greater(size[i], limit + a.least);
    const float middle = clamped(size[2], lesser(size[0], size[1]), greater(size[0], size[1]));
    RECON_EACH(i, 3) size[i] = lesser(size[i], middle + a.elongation);
    a.opacity_logits[row] -= a.fading * a.history[row * STATISTICS + VIEWS];
}
