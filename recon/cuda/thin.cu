// Picks the samples whose colours get a gradient. A thread a sample counts them, and then packs them.
#include "cuda/reduce.cuh"
#include "kernels/composite.h"

constexpr int THREADS = SCAN_BLOCK;

extern "C" __global__ void __launch_bounds__(THREADS, 4) count_kept(const __grid_constant__ ThinArgs a) {
    scan(a.counts, thread_number() < samples_in_use(a.samples) && is_kept(a, thread_number()));
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) pack_kept(const __grid_constant__ ThinArgs a) {
    const i64 i = thread_number();
    if (i <= a.samples.rays) a.thinned.starts[i] = sum_before(a.counts, a.samples.starts[i]);
    if (i >= a.samples.count || sum_before(a.counts, i + 1) == sum_before(a.counts, i)) return;
    keep_sample(a, i, sum_before(a.counts, i), [](float* into, const float* from, i64 size, float gain) {
        for (int quad = 0; quad < size / 4; ++quad) {
            auto values = load_row<4>(from, quad);
            RECON_EACH(c, 4) values.at[c] *= gain;
            store_row(into, quad, values);
        }
    });
}
