// The losses that draw a field into thin, smooth surfaces. recon/losses/surface.py has their twins.
#pragma once

#include "kernels/term.h"

RECON_FN bool shows_through(const TermArgs& t, i64 pixel, float deepest) {
    return total_at(t, pixel, DEPTH_SUM) > deepest * total_at(t, pixel, SKIN_DEPTH);
}

struct SpreadArgs {
    TermArgs term;
    float per_limit, deepest;
};

template <class Team> RECON_FN float spread_loss_part(const SpreadArgs& a, i64 part) {
    const TermArgs& t = a.term;
    const float factor = t.weight / float(t.pixels);
    return sum_over_part<Team>(t, part, [&](i64 pixel) {
        if (shows_through(t, pixel, a.deepest)) return 0.f;
        const float spread = total_at(t, pixel, DISTORTION), size = spread * a.per_limit;
        const float damping = 1.f / (1.f + size * size), share = factor * weight_at(t, pixel) * square_root(damping);
        d_total_at(t, pixel, DISTORTION) += share * damping;
        return share * spread;
    });
}

struct NormalArgs {
    TermArgs term;  // of an image
    float* rays;    // (2, pixels) of scratch: each one's x/z and y/z
    float least_alpha, deepest;
};

// The ray through a point of the image, by Newton's method. any(mask) says whether the mask holds in some lane.
template <class F, class Any> RECON_FN void unproject(const CameraArgs& camera, F x, F y, F* ray, Any any) {
    const F seen[2] = {(x - camera.centre[0]) / camera.focal[0], (y - camera.centre[1]) / camera.focal[1]};
    F step[2] = {};
    RECON_EACH(i, 2) ray[i] = seen[i];
    for (int round = 0; camera.lens != PINHOLE; ++round) {
        RECON_EACH(i, 2) ray[i] = clamped(ray[i] - step[i], constant<F>(camera.low[i]), constant<F>(camera.high[i]));
        if (round == 16 || (round && !any(step[0] * step[0] + step[1] * step[1] > 1e-8f))) return;
        Dual<F> at[2];
        distort_once(camera, ray, at);
        const F off[2] = {at[0].value - seen[0], at[1].value - seen[1]};
        const F inverse = 1.f / (at[0].by[0] * at[1].by[1] - at[0].by[1] * at[1].by[0]);
        RECON_EACH(i, 2) step[i] = (at[1 - i].by[1 - i] * off[i] - at[i].by[1 - i] * off[1 - i]) * inverse;
    }
}

template <class Team> RECON_FN float normal_loss_part(const NormalArgs& a, i64 part) {
    const TermArgs& t = a.term;
    const u32 width = t.frame.camera.width;
    const float factor = t.weight / float(t.pixels), *axis = t.frame.camera.rotation;
    const auto chord = [&](i64 from, i64 to, float* out) {  // between two pixels' points, in the camera's axes
        const float first = total_at(t, from, SKIN_DEPTH), second = total_at(t, to, SKIN_DEPTH);
        RECON_EACH(i, 2) out[i] = a.rays[i * t.pixels + to] * second - a.rays[i * t.pixels + from] * first;
        out[2] = second - first;
    };
    return sum_over_part<Team>(t, part, [&](i64 pixel) {
        const float alpha = total_at(t, pixel, ALPHA), share = factor * weight_at(t, pixel);
        const u32 x = u32(pixel) % width;
        if (!(alpha > a.least_alpha) || x == 0 || x == width - 1 || pixel < width || pixel >= t.pixels - width) return 0.f;
        if (shows_through(t, pixel, a.deepest)) return 0.f;
        float down[3], across[3], normal[3], value = share * alpha;
        chord(pixel - width, pixel + width, down);
        chord(pixel - 1, pixel + 1, across);
        RECON_EACH(k, 3) normal[k] = down[(k + 1) % 3] * across[(k + 2) % 3] - down[(k + 2) % 3] * across[(k + 1) % 3];
        const float scale = -share / square_root(dot3(normal, normal) + 1e-30f);
        d_total_at(t, pixel, ALPHA) += share;
        RECON_EACH(k, 3) {
            const float slope = scale * (normal[0] * axis[k] + normal[1] * axis[3 + k] + normal[2] * axis[6 + k]);
            d_total_at(t, pixel, NORMAL_SUM + k) += slope;
            value += slope * total_at(t, pixel, NORMAL_SUM + k);
        }
        return value;
    });
}
