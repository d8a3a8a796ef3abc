// Picks the samples whose colours get a gradient. A thread a sample marks them, and packs them once the marks are summed.
#include "cuda/warp.cuh"
#include "kernels/composite.h"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 4) mark_kept(const __grid_constant__ ThinArgs a) {
    const i64 i = thread_number();
    if (i <= a.samples.count) a.scratch[i] = 0 < i && i <= samples_in_use(a.samples) && is_kept(a, i - 1);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) pack_kept(const __grid_constant__ ThinArgs a) {
    const i64 i = thread_number(), *kept_before = a.scratch;
    if (i <= a.samples.rays) a.thinned.starts[i] = kept_before[a.samples.starts[i]];
    if (i >= a.samples.count || kept_before[i + 1] == kept_before[i]) return;
    keep_sample(a, i, kept_before[i], [](float* into, const float* from, i64 size, float gain) {
        for (int quad = 0; quad < size / 4; ++quad) {
            auto values = load_row<4>(from, quad);
            RECON_EACH(c, 4) values.at[c] *= gain;
            store_row(into, quad, values);
        }
    });
}
