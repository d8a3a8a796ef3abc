// The rasterizer in gsplat's stages, whose results are tensors of their own: footprints, colours and splats.
// `Io` moves the columns of some rows between a table and registers. Rows that a stage passes over stay zero.
#pragma once

#include "kernels/projection.h"

constexpr float MOST_DEVIATIONS = 3.33f;  // in a radius
constexpr float MOST_RADIUS = 1e9f;       // fits 32 bits
constexpr float LIMIT_MARGIN = 0.15f;     // how far beyond the image a pinhole's Jacobian is exact, as a share of its size
constexpr float CONIC_TO_BITS = 0.5f * LOG2_E;

// In each of these, a forward pass leaves the gradients null, and a backward pass the results.
struct FootprintArgs {
    ProjectArgs projection;  // its camera and options alone
    const float* means;        // (count, 3)
    const float* quaternions;  // (count, 4)
    const float* scales;       // (count, 3)
    const float* opacities;    // (count)
    float* radii;              // (count, 2): whole numbers, and zero if it is culled
    float* centres;            // (count, 2)
    float* depths;             // (count)
    float* conics;             // (count, 3): xx, xy and yy of the inverse covariance
    float* compensations;      // (count): the factor on its opacity
    const float* d_centres;
    const float* d_depths;
    const float* d_conics;
    const float* d_compensations;
    float* d_means;
    float* d_quaternions;
    float* d_scales;
    float* d_camera;  // (runs, CAMERA_VALUES), added to, or null
    i64 count;
    float far, radius_clip;
};

struct ColorArgs {
    CameraArgs camera;
    const float* means;
    const float* coefficients;  // (count, terms, 3)
    const float* radii;
    float* colors;  // (count, 3)
    const float* d_colors;
    float* d_means;
    float* d_coefficients;
    float* d_camera;
    i64 count, terms, degree;
};

struct SplatArgs {
    const float* centres;
    const float* depths;
    const float* conics;
    const float* opacities;
    const float* colors;
    const float* radii;
    float* splats;  // (count, SPLAT_SIZE)
    const float* d_splats;
    float* d_centres;
    float* d_depths;
    float* d_conics;
    float* d_opacities;
    float* d_colors;
    i64 count;
};

template <int WIDTH> RECON_FN bool is_nonzero(const float* table, i64 row) {
    bool found = false;
    RECON_EACH(i, WIDTH) found |= table[row * WIDTH + i] != 0.f;
    return found;
}

template <int WIDTH, class F, class Mask> RECON_FN F* zeroed_unless(Mask kept, F* values) {
    RECON_EACH(i, WIDTH) values[i] = kept ? values[i] : constant<F>(0);
    return values;
}

template <class F> struct Footprint {
    F scale[3];
    Shape<F> shape;
    Projection<F> projection;
    F splat[SPLAT_SIZE], compensation, radius[2];

    template <class Io> RECON_FN Shape<F> opaque_shape(const FootprintArgs& a, Io io) {
        Shape<F> loaded;
        io.template read<3>(a.means, loaded.mean);
        io.template read<4>(a.quaternions, loaded.quaternion);
        io.template read<3>(a.scales, scale);
        RECON_EACH(i, 3) {
            scale[i] = absolute(scale[i]) < 1e-30f ? constant<F>(1e-30f) : scale[i];
            loaded.log_scale[i] = LN_2 * log_two(absolute(scale[i]));
        }
        loaded.opacity_logit = constant<F>(30);
        return loaded;
    }

    template <class Io> RECON_FN Footprint(const FootprintArgs& a, Io io) : shape(opaque_shape(a, io)), projection(a.projection, shape) {
        const CameraArgs& camera = a.projection.camera;
        projection.write(camera, splat);
        compensation = power_of_two(splat[LOG_OPACITY]);
        F opacity;
        io.template read<1>(a.opacities, &opacity);
        const F level = log_two(greater(opacity * compensation, constant<F>(1e-30f))) - LOG_MIN_ALPHA;
        const F deviations = lesser(square_root(greater(2 * LN_2 * level, constant<F>(0))), constant<F>(MOST_DEVIATIONS));
        auto visible = (projection.depth > camera.near) & (projection.depth < a.far) & (opacity > 0.f) &
                       (projection.determinant > 0.f) & (projection.determinant < 1e30f);
        RECON_EACH(i, 2) {
            radius[i] = -round_down(-lesser(deviations * square_root(i ? projection.yy : projection.xx), constant<F>(MOST_RADIUS)));
            visible &= (splat[X + i] + radius[i] > 0.f) & (splat[X + i] - radius[i] < float(i ? camera.height : camera.width));
        }
        zeroed_unless<2>(visible & (greater(radius[0], radius[1]) > a.radius_clip), radius);
    }
};

// A stage says which rows it `wants`, and `run`s on them. It leaves its share of the camera's gradient in `d_camera`.
struct Footprints {
    static RECON_FN bool wants(const FootprintArgs&, i64) { return true; }

    template <class F, class Io> static RECON_FN void run(const FootprintArgs& a, Io io, F*) {
        Footprint<F> f(a, io);
        const auto visible = f.radius[0] > 0.f;
        const F p = f.splat[P], q = f.splat[Q], r = f.splat[R];
        F conic[3] = {p * p / CONIC_TO_BITS, p * q / CONIC_TO_BITS, (q * q + r * r) / CONIC_TO_BITS};
        io.template write<2>(a.radii, f.radius);
        io.template write<2>(a.centres, zeroed_unless<2>(visible, f.splat + X));
        io.template write<1>(a.depths, zeroed_unless<1>(visible, f.splat + DEPTH));
        io.template write<3>(a.conics, zeroed_unless<3>(visible, conic));
        io.template write<1>(a.compensations, zeroed_unless<1>(visible, &f.compensation));
    }
};

template <bool BY_CAMERA> struct FootprintsBackward {
    static RECON_FN bool wants(const FootprintArgs& a, i64 row) {
        return is_nonzero<2>(a.d_centres, row) || is_nonzero<3>(a.d_conics, row) || a.d_depths[row] != 0.f || a.d_compensations[row] != 0.f;
    }

    template <class F, class Io> static RECON_FN void run(const FootprintArgs& a, Io io, F* d_camera) {
        const CameraArgs& camera = a.projection.camera;
        const Footprint<F> f(a, io);
        const auto visible = f.radius[0] > 0.f;
        F d_splat[SPLAT_SIZE], d_conic[3], d_limits[2];
        io.template read<2>(a.d_centres, d_splat + X);
        io.template read<1>(a.d_depths, d_splat + DEPTH);
        io.template read<3>(a.d_conics, d_conic);
        io.template read<1>(a.d_compensations, d_splat + LOG_OPACITY);
        d_splat[P] = (2.f * f.splat[P] * d_conic[0] + f.splat[Q] * d_conic[1]) / CONIC_TO_BITS;
        d_splat[Q] = (f.splat[P] * d_conic[1] + 2.f * f.splat[Q] * d_conic[2]) / CONIC_TO_BITS;
        d_splat[R] = 2.f * f.splat[R] * d_conic[2] / CONIC_TO_BITS;
        d_splat[LOG_OPACITY] *= LN_2 * f.compensation;
        Shape<F> d = f.projection.template backward<BY_CAMERA>(camera, f.shape.mean, d_splat, d_camera, d_limits);
        RECON_EACH(i, 3) d.log_scale[i] /= f.scale[i];
        io.template write<3>(a.d_means, zeroed_unless<3>(visible, d.mean));
        io.template write<4>(a.d_quaternions, zeroed_unless<4>(visible, d.quaternion));
        io.template write<3>(a.d_scales, zeroed_unless<3>(visible, d.log_scale));
        if constexpr (BY_CAMERA) {
            RECON_EACH(i, 2) {  // a limit is (some pixel − centre) / focal
                d_camera[FOCAL + i] -= d_limits[i] * f.projection.limited[i] / camera.focal[i];
                d_camera[CENTRE + i] -= d_limits[i] / camera.focal[i];
            }
            zeroed_unless<CAMERA_VALUES>(visible, d_camera);
        }
    }
};

template <bool BACKWARD> struct Colors {
    static RECON_FN bool wants(const ColorArgs& a, i64 row) { return a.radii[2 * row] > 0.f && (!BACKWARD || is_nonzero<3>(a.d_colors, row)); }

    template <class F, class Io> static RECON_FN void run(const ColorArgs& a, Io io, F* d_camera) {
        if (a.degree == 0) run_with<1>(a, io, d_camera);
        else if (a.degree == 1) run_with<4>(a, io, d_camera);
        else if (a.degree == 2) run_with<9>(a, io, d_camera);
        else run_with<16>(a, io, d_camera);
    }

    template <int TERMS, class F, class Io> static RECON_FN void run_with(const ColorArgs& a, Io io, F* d_camera) {
        F mean[3], table[3 * TERMS], color[3];
        io.template read<3>(a.means, mean);
        io.template read<3 * TERMS>(a.coefficients, table, 3 * a.terms);
        const Shading<F> shading(a.camera, mean, a.degree);
        RECON_EACH(c, 3) {
            F rest[SH_REST] = {};
            RECON_EACH(k, TERMS - 1) rest[k] = table[3 * (k + 1) + c];
            color[c] = shading.channel(table[c], rest);
        }
        if constexpr (!BACKWARD) return io.template write<3>(a.colors, color);

        F d_color[3], d_basis[SH_REST] = {}, d_mean[3] = {};
        io.template read<3>(a.d_colors, d_color);
        RECON_EACH(c, 3) {
            table[c] = SH_0 * *zeroed_unless<1>(color[c] > 0.f, d_color + c);
            RECON_EACH(k, TERMS - 1) {
                d_basis[k] += d_color[c] * table[3 * (k + 1) + c];
                table[3 * (k + 1) + c] = d_color[c] * shading.basis[k];
            }
        }
        shading.backward(d_basis, a.degree, d_mean, d_camera + POSITION);
        io.template write<3 * TERMS>(a.d_coefficients, table, 3 * a.terms);
        io.template write<3>(a.d_means, d_mean);
    }
};

template <bool BACKWARD> struct Splats {
    static RECON_FN bool wants(const SplatArgs& a, i64 row) {
        return a.radii[2 * row] > 0.f && (!BACKWARD || is_nonzero<REACH_X>(a.d_splats + row * SPLAT_SIZE, 0));
    }

    template <class F, class Io> static RECON_FN void run(const SplatArgs& a, Io io, F*) {
        F conic[3], opacity, splat[SPLAT_SIZE];
        io.template read<3>(a.conics, conic);
        io.template read<1>(a.opacities, &opacity);
        const F p = square_root(CONIC_TO_BITS * conic[0]), q = CONIC_TO_BITS * conic[1] / p, yy = CONIC_TO_BITS * conic[2];
        const F r = square_root(greater(yy - q * q, 1e-7f * yy));  // a needle's difference may round to nothing
        if constexpr (BACKWARD) {
            const F* d = splat;
            io.template read<SPLAT_SIZE>(a.d_splats, splat);
            const F d_q = d[Q] - d[R] * q / r, d_p = d[P] - d_q * q / p, d_opacity = LOG2_E * d[LOG_OPACITY] / opacity;
            const F d_conic[3] = {0.5f * CONIC_TO_BITS * d_p / p, CONIC_TO_BITS * d_q / p, 0.5f * CONIC_TO_BITS * d[R] / r};
            io.template write<2>(a.d_centres, d + X);
            io.template write<1>(a.d_depths, d + DEPTH);
            io.template write<3>(a.d_conics, d_conic);
            io.template write<1>(a.d_opacities, &d_opacity);
            io.template write<3>(a.d_colors, d + RED);
        } else {
            io.template read<2>(a.centres, splat + X);
            io.template read<1>(a.depths, splat + DEPTH);
            io.template read<3>(a.colors, splat + RED);
            splat[P] = p, splat[Q] = q, splat[R] = r, splat[LOG_OPACITY] = log_two(opacity);
            splat[REACH_Y] = square_root(greater(splat[LOG_OPACITY] - LOG_MIN_ALPHA, constant<F>(0))) / r;
            splat[REACH_X] = splat[REACH_Y] * square_root(yy) / p;
            io.template write<SPLAT_SIZE>(a.splats, splat);
        }
    }
};
