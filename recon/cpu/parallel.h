// Threads, and the entry point that Python calls.
#pragma once

#include <omp.h>

#include "kernels/common.h"

// Defines the exported function `name`. The body that follows sees its arguments as `a`.
#define RECON_CPU_KERNEL(name, Args)                        \
    static void name##_body(const Args& a);                 \
    extern "C" void name(const Args* arguments, int threads) { \
        omp_set_num_threads(threads);                       \
        name##_body(*arguments);                            \
    }                                                       \
    static void name##_body(const Args& a)

// Calls body(begin, end) on runs of `grain` items. The runs do not depend on the number of threads.
template <class Body> void parallel_for(i64 count, i64 grain, Body body) {
    const i64 runs = divide_up(count, grain);
#pragma omp parallel for schedule(dynamic) if (runs > 1)
    for (i64 run = 0; run < runs; ++run) body(run * grain, lesser((run + 1) * grain, count));
}
