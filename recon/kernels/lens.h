// Lens distortion. Its derivatives come from dual numbers, so each model is one formula.
#pragma once

#include "kernels/common.h"

enum LensKind { PINHOLE, OPENCV, FISHEYE };

struct CameraArgs {
    float rotation[9], translation[3];  // camera from world
    float position[3];
    float focal[2], centre[2];
    float low[2], high[2];  // past these x/z and y/z, the projection continues as it is at the limit
    float near;
    float coefficients[8];
    i64 lens, width, height;
};

// Where each member lies in a camera's gradient.
enum CameraValue { ROTATION = 0, TRANSLATION = 9, POSITION = 12, FOCAL = 15, CENTRE = 17, COEFFICIENTS = 19, CAMERA_VALUES = 27 };

// A value with its derivatives by two inputs. Nested, it carries second derivatives.
template <class T> struct Dual {
    T value, by[2];
};

template <class T> RECON_FN Dual<T> chained(T value, T slope, Dual<T> x) {
    return {value, {slope * x.by[0], slope * x.by[1]}};
}
template <class T> RECON_FN Dual<T> operator+(Dual<T> a, Dual<T> b) {
    return {a.value + b.value, {a.by[0] + b.by[0], a.by[1] + b.by[1]}};
}
template <class T> RECON_FN Dual<T> operator+(Dual<T> a, float b) { return {a.value + b, {a.by[0], a.by[1]}}; }
template <class T> RECON_FN Dual<T> operator*(Dual<T> a, float b) { return {a.value * b, {a.by[0] * b, a.by[1] * b}}; }
template <class T> RECON_FN Dual<T> operator*(Dual<T> a, Dual<T> b) {
    return {a.value * b.value, {a.by[0] * b.value + a.value * b.by[0], a.by[1] * b.value + a.value * b.by[1]}};
}
template <class F> RECON_FN F inverse(F x) { return 1.f / x; }
template <class T> RECON_FN Dual<T> inverse(Dual<T> x) {
    T result = inverse(x.value);
    return chained(result, result * result * -1.f, x);
}
template <class T> RECON_FN Dual<T> square_root(Dual<T> x) {
    T root = square_root(x.value);
    return chained(root, inverse(root) * 0.5f, x);
}

// atan(r)/r from r². Near zero the quotient's derivatives cancel badly, so the angle is halved
// three times, by tan(θ/2) = tan θ / (1 + sec θ), and the rest is a short series.
template <class T> RECON_FN T angle_over_radius(T r2) {
    T factor = r2 * 0.f + 1.f;
    for (int halving = 0; halving < 3; ++halving) {
        T shrink = inverse(square_root(r2 + 1.f) + 1.f);
        factor = factor * shrink * 2.f;
        r2 = r2 * shrink * shrink;
    }
    return factor * (r2 * (r2 * (r2 * (r2 * (1.f / 9) + -1.f / 7) + 1.f / 5) + -1.f / 3) + 1.f);
}

// COLMAP's FULL_OPENCV and OPENCV_FISHEYE models.
template <class T> RECON_FN void distort(const CameraArgs& camera, T x, T y, T* out) {
    const float* k = camera.coefficients;
    T r2 = x * x + y * y;
    if (camera.lens == FISHEYE) {
        T ratio = angle_over_radius(r2), angle2 = ratio * ratio * r2;
        T radial = ratio * (angle2 * (angle2 * (angle2 * (angle2 * k[3] + k[2]) + k[1]) + k[0]) + 1.f);
        out[0] = x * radial;
        out[1] = y * radial;
    } else {
        T radial = (r2 * (r2 * (r2 * k[4] + k[1]) + k[0]) + 1.f) * inverse(r2 * (r2 * (r2 * k[7] + k[6]) + k[5]) + 1.f);
        out[0] = x * radial + x * y * (2 * k[2]) + (r2 + x * x * 2.f) * k[3];
        out[1] = y * radial + x * y * (2 * k[3]) + (r2 + y * y * 2.f) * k[2];
    }
}

// The distorted point with its Jacobian.
template <class F> RECON_FN void distort_once(const CameraArgs& camera, const F* point, Dual<F>* out) {
    const F zero = constant<F>(0), one = constant<F>(1);
    out[0] = {point[0], {one, zero}};
    out[1] = {point[1], {zero, one}};
    if (camera.lens != PINHOLE) distort(camera, out[0], out[1], out);
}

// Adds to d_point the gradient that arrives through the Jacobian.
template <class F>
RECON_FN void jacobian_backward(const CameraArgs& camera, const F* point, const F (*d_jacobian)[2], F* d_point) {
    const F zero = constant<F>(0), one = constant<F>(1);
    const Dual<F> none = {zero, {zero, zero}}, unit = {one, {zero, zero}};
    Dual<Dual<F>> x = {{point[0], {one, zero}}, {unit, none}}, y = {{point[1], {zero, one}}, {none, unit}}, out[2];
    distort(camera, x, y, out);
    RECON_UNROLL for (int i = 0; i < 2; ++i)
        RECON_UNROLL for (int j = 0; j < 2; ++j)
            RECON_UNROLL for (int k = 0; k < 2; ++k) d_point[k] += d_jacobian[i][j] * out[i].by[j].by[k];
}

// The coefficients' gradient, from those of the distorted point and of its Jacobian. A pinhole is an OPENCV lens at zero.
template <class F>
RECON_FN void coefficients_backward(const CameraArgs& camera, const F* point, const F* d_point, const F (*d_jacobian)[2], F* d_k) {
    const F zero = constant<F>(0), one = constant<F>(1);
    const Dual<F> x = {point[0], {one, zero}}, y = {point[1], {zero, one}}, r2 = x * x + y * y;
    const auto pulled_back = [&](Dual<F> shift_x, Dual<F> shift_y) {  // of a coefficient that shifts the point by this much
        F sum = d_point[0] * shift_x.value + d_point[1] * shift_y.value;
        RECON_EACH(j, 2) sum += d_jacobian[0][j] * shift_x.by[j] + d_jacobian[1][j] * shift_y.by[j];
        return sum;
    };
    const float* k = camera.coefficients;
    if (camera.lens == FISHEYE) {
        Dual<F> radial = angle_over_radius(r2);
        const Dual<F> angle2 = radial * radial * r2;
        RECON_EACH(i, 4) radial = radial * angle2, d_k[i] = pulled_back(x * radial, y * radial), d_k[4 + i] = zero;
        return;
    }
    Dual<F> above = inverse(r2 * (r2 * (r2 * k[7] + k[6]) + k[5]) + 1.f);
    const Dual<F> minus_radial = (r2 * (r2 * (r2 * k[4] + k[1]) + k[0]) + 1.f) * above * -1.f;
    RECON_EACH(i, 3) {
        above = above * r2;
        const Dual<F> below = above * minus_radial;
        d_k[i < 2 ? i : 4] = pulled_back(x * above, y * above);
        d_k[5 + i] = pulled_back(x * below, y * below);
    }
    d_k[2] = pulled_back(x * y * 2.f, r2 + y * y * 2.f);
    d_k[3] = pulled_back(r2 + x * x * 2.f, x * y * 2.f);
}
