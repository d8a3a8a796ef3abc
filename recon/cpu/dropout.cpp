#include "kernels/dropout.h"

#include "cpu/parallel.h"

RECON_CPU_KERNEL(drop, DropArgs) {
    parallel_for(a.count, 8192, [&](i64 begin, i64 end) {
        const DropArgs own = a;  // which no store can change
        for (i64 row = begin; row < end; ++row) drop_row(own, row);
    });
}
