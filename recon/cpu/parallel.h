// Threads, and the entry point that Python calls.
// The threads are torch's own, so no compiler needs OpenMP, and no second pool spins against torch's.
#pragma once

#include "kernels/common.h"

// Python's twin is in threads.py. One of the two functions is set.
struct Pool {
    int (*torch_parallel_for)(i64 begin, i64 end, i64 grain, void (*task)(i64, i64, void*), void* context);
    void (*gomp_parallel)(void (*task)(void*), void* context, unsigned threads, unsigned flags);
    int threads;
};

static Pool pool;

// Defines the exported function `name`. The body that follows sees its arguments as `a`.
#define RECON_CPU_KERNEL(name, Args)                                   \
    static void name##_body(const Args& a);                            \
    extern "C" void name(const Args* arguments, const Pool* threads) { \
        pool = *threads;                                               \
        name##_body(*arguments);                                       \
    }                                                                  \
    static void name##_body(const Args& a)

// Hands out runs of `grain` items to whichever thread asks. The runs do not depend on the number of threads.
struct alignas(64) Runs {
    const i64 count, grain;
    i64 taken = 0;

    bool take(i64& begin, i64& end) {
        begin = __atomic_fetch_add(&taken, grain, __ATOMIC_RELAXED);
        end = lesser(begin + grain, count);
        return begin < count;
    }
};

// Calls worker(runs) once on each thread, for work that keeps something from one run to the next.
template <class Worker> void share_runs(i64 count, i64 grain, Worker worker) {
    Runs runs{count, grain};
    auto work = [&]() __attribute__((noinline)) { worker(runs); };
    using Work = decltype(work);
    if (count <= grain || pool.threads == 1) work();
    else if (pool.gomp_parallel) pool.gomp_parallel([](void* task) { (*(Work*)task)(); }, &work, pool.threads, 0);
    else pool.torch_parallel_for(0, divide_up(count, grain), 1, [](i64, i64, void* task) { (*(Work*)task)(); }, &work);
}

// Calls body(begin, end) on runs of `grain` items.
template <class Body> void parallel_for(i64 count, i64 grain, Body body) {
    share_runs(count, grain, [&](Runs& runs) {
        for (i64 begin, end; runs.take(begin, end);) body(begin, end);
    });
}
