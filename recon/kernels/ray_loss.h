// The losses of a batch of rays, with their gradients.
#pragma once

#include "kernels/reduce.h"
#include "kernels/totals.h"

struct RayLossArgs {
    const float* color;       // (rays, 3) with a stride of `color_stride`, premultiplied
    const float* totals;      // (rays, RAY_TOTALS)
    const float* colors;      // (rays, 4): the photos' straight RGBA
    const float* weights;     // (rays)
    const float* background;  // (rays, 3) with a stride of 3, or (3) with a stride of 0
    float* errors;            // (rays)
    float* terms;             // (4, rays): each ray's part of the squared error, the entropy, the distortion and their sum
    float* d_color;           // (rays, 3)
    float* d_totals;          // (rays, RAY_TOTALS)
    SumArgs sums;             // of the terms, on a GPU
    i64 rays, color_stride, background_stride;
    float entropy, distortion;
};

RECON_FN void write_ray_losses(const RayLossArgs& a, i64 ray) {
    const float *photo = a.colors + 4 * ray, *background = a.background + a.background_stride * ray;
    const float share = a.weights[ray] / float(a.rays), alpha = a.totals[ray * RAY_TOTALS + ALPHA];
    const float sure = clamped(alpha, 1e-4f, 1.f - 1e-4f), log_opaque = LN_2 * log_two(sure), log_clear = LN_2 * log_two(1.f - sure);
    float error = 0.f, d_totals[RAY_TOTALS] = {};
    d_totals[ALPHA] = (log_clear - log_opaque) * share * a.entropy;
    d_totals[DISTORTION] = share * a.distortion;
    RECON_EACH(c, 3) {
        const float difference = a.color[a.color_stride * ray + c] - photo[3] * photo[c] + (photo[3] - alpha) * background[c];
        const float d_color = a.d_color[3 * ray + c] = difference * share * (2.f / 3);
        error += difference * difference * (1.f / 3);
        d_totals[ALPHA] -= d_color * background[c];
    }
    RECON_EACH(k, RAY_TOTALS) a.d_totals[ray * RAY_TOTALS + k] = d_totals[k];
    a.errors[ray] = error;
    const float terms[] = {share * error, -share * a.entropy * (log_clear + sure * (log_opaque - log_clear)),
                           d_totals[DISTORTION] * a.totals[ray * RAY_TOTALS + DISTORTION]};
    RECON_EACH(k, 3) a.terms[k * a.rays + ray] = terms[k];
    a.terms[3 * a.rays + ray] = terms[0] + terms[1] + terms[2];
}
