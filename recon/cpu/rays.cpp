// Draws rays and takes their losses.
#include "kernels/rays.h"

#include "cpu/parallel.h"
#include "kernels/ray_loss.h"

// Nearly every read misses the cache, so a run of rays takes each level of the search together.
RECON_CPU_KERNEL(draw_rays, DrawArgs) {
    constexpr int RUN = 128;
    parallel_for(a.rays, RUN, [&](i64 begin, i64 end) {
        const int count = int(end - begin);
        double strata[RUN];
        i64 blocks[RUN] = {};
        for (int i = 0; i < count; ++i) strata[i] = stratum_of(a, begin + i);
        for (i64 span = a.block_count; span > 1; span -= span / 2)
            for (int i = 0; i < count; ++i) blocks[i] = narrowed(a, strata[i], blocks[i], span);
        for (int i = 0; i < count; ++i) {
            __builtin_prefetch(a.pixels + blocks[i] * BLOCK_PIXELS + pixel_of(a, begin + i));
            __builtin_prefetch(a.cameras + 2 * blocks[i]);
            __builtin_prefetch(a.valid + blocks[i]);
            __builtin_prefetch(a.block_weights + blocks[i]);
        }
        for (int i = 0; i < count; ++i) write_ray(a, begin + i, blocks[i]);
    });
}

RECON_CPU_KERNEL(ray_losses, RayLossArgs) {
    parallel_for(a.rays, 1024, [&](i64 begin, i64 end) {
        for (i64 ray = begin; ray < end; ++ray) write_ray_losses(a, ray);
    });
}

RECON_CPU_KERNEL(record_errors, RecordArgs) {
    for (i64 ray = 0; ray < a.rays; ++ray) record_error(a, ray, [](float* total, float value) { *total += value; });
}
