// The gradients of rays' origins and directions.
#include "cpu/channels.h"
#include "cpu/parallel.h"
#include "kernels/ray_gradient.h"

RECON_CPU_KERNEL(place_gradients, RayGradientArgs) {
    const auto corners_of = [&](i64 i) { return a.grid.corners + 8 * i64(a.samples.places[lesser(i, a.samples.count - 1) * PLACE_SIZE + CELL]); };
    with_channels(a.channels, [&](auto channels) {
        using C = decltype(channels);
        parallel_for(a.samples.count, 2048, [&](i64 begin, i64 end) {
            for (i64 i = begin; i < end; ++i) {
                __builtin_prefetch(corners_of(i + 24));
                const i32 *rows = corners_of(i), *ahead = corners_of(i + 8);
                float corners[8] = {};  // each one's values, times the sample's gradient by them
                RECON_EACH(corner, 8) {
                    __builtin_prefetch(a.log_density + ahead[corner]);
                    corners[corner] = a.d_log_density[i] * a.log_density[rows[corner]];
                }
                RECON_EACH(corner, 8) {
                    C::prefetch(a.table, ahead[corner]);
                    typename C::Part products = {};
                    RECON_EACH(part, C::PARTS) products += C::get(a.d_features, i, part) * C::get(a.table, rows[corner], part);
                    corners[corner] += C::sum(products);
                }
                trilinear_slopes(a.samples, i, corners, a.d_places + 3 * i);
            }
        });
    });
}

RECON_CPU_KERNEL(ray_gradients, RayGradientArgs) {
    parallel_for(a.samples.rays, 256, [&](i64 begin, i64 end) {
        for (i64 ray = begin; ray < end; ++ray) add_ray_gradient(a, ray);
    });
}
