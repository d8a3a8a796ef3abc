// Draws rays and takes their losses, a thread a ray. Neighbours' searches share all but their last reads.
#include "cuda/reduce.cuh"
#include "kernels/ray_loss.h"
#include "kernels/rays.h"

constexpr int THREADS = 128;

extern "C" __global__ void __launch_bounds__(THREADS, 4) draw_rays(const __grid_constant__ DrawArgs a) {
    const i64 ray = thread_number();
    if (ray >= a.rays) return;
    const double stratum = stratum_of(a, ray);
    i64 block = 0;
    for (i64 span = a.block_count; span > 1; span -= span / 2) block = narrowed(a, stratum, block, span);
    write_ray(a, ray, block);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) ray_losses(const __grid_constant__ RayLossArgs a) {
    float terms[4] = {};
    if (const i64 ray = thread_number(); ray < a.rays) {
        write_ray_losses(a, ray);
        RECON_EACH(k, 4) terms[k] = a.terms[k * a.rays + ray];
    }
    if (gets_sums<4>(a.sums, terms)) RECON_EACH(k, 4) a.sums.totals[k] = terms[k];
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) record_errors(const __grid_constant__ RecordArgs a) {
    if (thread_number() < a.rays) record_error(a, thread_number(), [](float* total, float value) { atomicAdd(total, value); });
}
