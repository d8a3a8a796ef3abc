// The smallest library that needs all that the kernels need: vectors, and torch's threads.
#include "cpu/parallel.h"
#include "cpu/simd.h"

extern "C" int vector_lanes() { return LANES; }

extern "C" int working_threads(const Pool* threads) {
    pool = *threads;
    int count = 0;
    share_runs(1 << 20, 1, [&](Runs&) { __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED); });
    return count;
}
