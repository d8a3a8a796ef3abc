// Facets, a thread a Gaussian.
#include "cuda/warp.cuh"
#include "kernels/facet.h"

constexpr int THREADS = 128;

RECON_FN FacetOf<float> facet_of(const ProjectArgs& a, i64 row) {
    Shape<float> shape = {};
    RECON_EACH(i, 3) shape.mean[i] = a.means[3 * row + i], shape.log_scale[i] = a.log_scales[3 * row + i];
    RECON_EACH(i, 4) shape.quaternion[i] = a.quaternions[4 * row + i];
    return FacetOf<float>(a, shape);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) facets(const __grid_constant__ FacetArgs a) {
    const i64 row = thread_number();
    if (row >= a.projection.count || !(a.projection.splats[row * SPLAT_SIZE + REACH_X] > 0.f)) return;
    const FacetOf<float> found = facet_of(a.projection, row);
    Row<float, FACET_SIZE> facet;
    RECON_EACH(k, FACET_SIZE) facet.at[k] = found.facet[k];
    store_row(a.facets, row, facet);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) facets_backward(const __grid_constant__ FacetArgs a) {
    const i64 row = thread_number();
    if (row >= a.projection.count || !a.seen[row]) return;
    float d_log_scale[3], d_quaternion[4];
    facet_of(a.projection, row).backward(load_row<FACET_SIZE>(a.d_facets, row).at, d_log_scale, d_quaternion);
    RECON_EACH(i, 3) a.d_log_scales[3 * row + i] += d_log_scale[i];
    RECON_EACH(i, 4) a.d_quaternions[4 * row + i] += d_quaternion[i];
}
