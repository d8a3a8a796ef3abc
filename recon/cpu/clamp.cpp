#include "kernels/clamp.h"

#include "cpu/parallel.h"

RECON_CPU_KERNEL(clamp_gaussians, ClampArgs) {
    parallel_for(a.count, 8192, [&](i64 begin, i64 end) {
        const ClampArgs own = a;  // which no store can change
        for (i64 row = begin; row < end; ++row) clamp_row(own, row);
    });
}
