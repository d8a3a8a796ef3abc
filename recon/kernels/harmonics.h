// Real spherical harmonics of degrees 1 to 3, with the signs and order of splat PLY files.
#pragma once

#include "kernels/common.h"

constexpr int SH_REST = 15;
constexpr float SH_0 = 0.28209479f, SH_1 = 0.48860251f;
constexpr float SH_2A = 1.09254843f, SH_2B = 0.31539157f, SH_2C = 0.54627422f;
constexpr float SH_3A = 0.59004359f, SH_3B = 2.89061144f, SH_3C = 0.45704580f, SH_3D = 0.37317633f, SH_3E = 1.44530572f;

RECON_FN int harmonics_count(i64 degree) { return int((degree + 1) * (degree + 1) - 1); }

template <class F> RECON_FN void harmonics(const F* unit, F* basis) {
    const F x = unit[0], y = unit[1], z = unit[2], xx = x * x, yy = y * y, zz = z * z;
    basis[0] = -SH_1 * y;
    basis[1] = SH_1 * z;
    basis[2] = -SH_1 * x;
    basis[3] = SH_2A * x * y;
    basis[4] = -SH_2A * y * z;
    basis[5] = SH_2B * (3.f * zz - 1.f);
    basis[6] = -SH_2A * x * z;
    basis[7] = SH_2C * (xx - yy);
    basis[8] = -SH_3A * y * (3.f * xx - yy);
    basis[9] = SH_3B * x * y * z;
    basis[10] = -SH_3C * y * (5.f * zz - 1.f);
    basis[11] = SH_3D * z * (5.f * zz - 3.f);
    basis[12] = -SH_3C * x * (5.f * zz - 1.f);
    basis[13] = SH_3E * z * (xx - yy);
    basis[14] = -SH_3A * x * (xx - 3.f * yy);
}

// Only the part of d_unit across the direction has meaning.
template <class F> RECON_FN void harmonics_backward(const F* unit, const F* d, F* d_unit) {
    const F x = unit[0], y = unit[1], z = unit[2], xy = x * y, split = x * x - y * y, ring = 5.f * z * z - 1.f;
    d_unit[0] = -SH_1 * d[2] + SH_2A * (y * d[3] - z * d[6]) + 2 * SH_2C * x * d[7] -
                SH_3A * (6.f * xy * d[8] + 3.f * split * d[14]) + SH_3B * y * z * d[9] - SH_3C * ring * d[12] +
                2 * SH_3E * x * z * d[13];
    d_unit[1] = -SH_1 * d[0] + SH_2A * (x * d[3] - z * d[4]) - 2 * SH_2C * y * d[7] +
                SH_3A * (6.f * xy * d[14] - 3.f * split * d[8]) + SH_3B * x * z * d[9] - SH_3C * ring * d[10] -
                2 * SH_3E * y * z * d[13];
    d_unit[2] = SH_1 * d[1] - SH_2A * (y * d[4] + x * d[6]) + 6 * SH_2B * z * d[5] + SH_3B * xy * d[9] -
                10 * SH_3C * z * (y * d[10] + x * d[12]) + 3 * SH_3D * ring * d[11] + SH_3E * split * d[13];
}
