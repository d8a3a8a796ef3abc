#include "kernels/restrain.h"

#include "cpu/parallel.h"

RECON_CPU_KERNEL(restrain, RestrainArgs) {
    parallel_for(a.count, 8192, [&](i64 begin, i64 end) {
        const RestrainArgs own = a;  // which no store can change
        for (i64 row = begin; row < end; ++row) restrain_row(own, row);
    });
}
