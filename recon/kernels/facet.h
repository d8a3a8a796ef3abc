// From 3D Gaussians to facets, and back. The rays that pass a Gaussian find it densest on a plane through its centre,
// whose normal is Σ⁻¹·ray (RaDe-GS). For a flat Gaussian that is its own plane, from any side.
#pragma once

#include "kernels/projection.h"

constexpr float FACET_SIGMAS = 3.f, MOST_LEAN = 0.5f;  // a facet's depths stay this near its centre's
// px². A splat's tilt fades as its variance falls below this, since a speck's colour belongs to its centre.
constexpr float TILT_BLUR = 2.f;

struct FacetArgs {
    ProjectArgs projection;  // with TILT_BLUR
    float* facets;          // (count, FACET_SIZE), written for the splats that are not culled
    const float* d_facets;  // the rest is for the backward pass
    const bool* seen;
    float* d_log_scales;  // these two are added to
    float* d_quaternions;
};

// All vectors are in the world's axes. The ray, the steps and the limit take no gradient.
template <class F> struct FacetOf {
    Projection<F> gaussian;
    F ray[3], steps[2][3];  // through the centre, and its change for a pixel along x and y, faded
    F flatness[3], across[3], inverse_facing, inverse_length;
    F facet[FACET_SIZE] = {};

    RECON_FN FacetOf(const ProjectArgs& a, const Shape<F>& shape) : gaussian(a, shape) {
        const Projection<F>& g = gaussian;
        const float* axis = a.camera.rotation;
        const F fading = a.blur / g.determinant;
        const F spacing = g.inverse_depth / (g.jacobian[0][0] * g.jacobian[1][1] - g.jacobian[0][1] * g.jacobian[1][0]);
        RECON_EACH(k, 3) {
            ray[k] = g.limited[0] * axis[k] + g.limited[1] * axis[3 + k] + axis[6 + k];
            const F by_x = spacing * (g.jacobian[1][1] * axis[k] - g.jacobian[1][0] * axis[3 + k]);
            const F by_y = spacing * (g.jacobian[0][0] * axis[3 + k] - g.jacobian[0][1] * axis[k]);
            steps[0][k] = by_x - fading * (g.yy * by_x - g.xy * by_y);
            steps[1][k] = by_y - fading * (g.xx * by_y - g.xy * by_x);
        }
        const F least = lesser(g.scale[0], lesser(g.scale[1], g.scale[2]));
        F extents[3], normal[3];
        RECON_EACH(j, 3) {
            flatness[j] = least / g.scale[j] * (least / g.scale[j]);
            across[j] = flatness[j] * along_axis(j, ray);
            extents[j] = g.scale[j] * along_axis(j, axis + 6);
        }
        RECON_EACH(k, 3) normal[k] = dot3(g.rotation[k], across);
        inverse_facing = 1.f / greater(dot3(normal, ray), constant<F>(1e-12f));
        inverse_length = 1.f / square_root(dot3(normal, normal) + 1e-30f);
        RECON_EACH(i, 2) facet[TILT + i] = dot3(normal, steps[i]) * inverse_facing;
        RECON_EACH(k, 3) facet[NORMAL + k] = -normal[k] * inverse_length;
        facet[LEAN_LIMIT] = lesser(FACET_SIGMAS * square_root(dot3(extents, extents)) * g.inverse_depth, constant<F>(MOST_LEAN));
    }

    template <class T> RECON_FN F along_axis(int j, const T* vector) const {
        return gaussian.rotation[0][j] * vector[0] + gaussian.rotation[1][j] * vector[1] + gaussian.rotation[2][j] * vector[2];
    }

    RECON_FN void backward(const F* d_facet, F* d_log_scale, F* d_quaternion) const {
        const F outwards = dot3(d_facet + NORMAL, facet + NORMAL);
        F d_normal[3], d_rotation[3][3];
        RECON_EACH(k, 3) {
            d_normal[k] = (outwards * facet[NORMAL + k] - d_facet[NORMAL + k]) * inverse_length;
            RECON_EACH(i, 2) d_normal[k] += d_facet[TILT + i] * (steps[i][k] - facet[TILT + i] * ray[k]) * inverse_facing;
        }
        RECON_EACH(j, 3) {
            const F d_across = along_axis(j, d_normal);
            d_log_scale[j] = -2.f * across[j] * d_across;
            RECON_EACH(k, 3) d_rotation[k][j] = across[j] * d_normal[k] + flatness[j] * d_across * ray[k];
        }
        gaussian.quaternion_backward(d_rotation, d_quaternion);
    }
};
