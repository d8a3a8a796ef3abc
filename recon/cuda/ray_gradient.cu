// The gradients of rays' origins and directions: a thread a sample, and then a thread a ray.
#include "cuda/warp.cuh"
#include "kernels/ray_gradient.h"

constexpr int THREADS = 128;

extern "C" __global__ void __launch_bounds__(THREADS, 4) place_gradients(const __grid_constant__ RayGradientArgs a) {
    const i64 i = thread_number();
    if (i >= samples_in_use(a.samples)) return;
    const auto rows = load_row<8>(a.grid.corners, a.samples.places[i * PLACE_SIZE + CELL]);
    float corners[8] = {};  // each one's values, times the sample's gradient by them
    RECON_EACH(corner, 8) corners[corner] = a.d_log_density[i] * a.log_density[rows.at[corner]];
    const int quads = int(a.channels / 4);
    for (int quad = 0; quad < quads; ++quad) {
        const auto d_features = load_row<4>(a.d_features, i * quads + quad);
        RECON_EACH(corner, 8) {
            const auto values = load_row<4>(a.table, i64(rows.at[corner]) * quads + quad);
            RECON_EACH(c, 4) corners[corner] += d_features.at[c] * values.at[c];
        }
    }
    trilinear_slopes(a.samples, i, corners, a.d_places + 3 * i);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) ray_gradients(const __grid_constant__ RayGradientArgs a) {
    if (thread_number() < a.samples.rays) add_ray_gradient(a, thread_number());
}
