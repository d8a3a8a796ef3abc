// Loops that move an Adam step's memory and compute next to nothing. bench_optim.py times them beside the steps.
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "kernels/adam.h"

// One element in each cache line of the listed rows, which come sorted.
RECON_CPU_KERNEL(touch_rows, AdamArgs) {
    parallel_for(a.listed, 4096, [&](i64 begin, i64 end) {
        const AdamArgs own = a;
        const auto for_lines = [&](i64 entry, auto visit) {
            const i64 first = own.rows[entry] * own.width, last = first + own.width - 1;
            for (i64 at = first; at < last; at += 16) visit(at);
            visit(last);
        };
        for (i64 entry = begin; entry < end; ++entry) {
            for_lines(lesser(entry + 16, own.listed - 1), [&](i64 at) {
                const float* arrays[] = {own.param, own.exp_avg, own.exp_avg_sq, own.grad};
                for (const float* array : arrays) __builtin_prefetch(array + at);
            });
            for_lines(entry, [&](i64 at) {
                const float nothing = 0.f * own.grad[at];
                own.param[at] += nothing, own.exp_avg[at] += nothing, own.exp_avg_sq[at] += nothing;
            });
        }
    });
}

// One element in each cache line of the gradient, in four streams.
RECON_CPU_KERNEL(read_gradient, AdamArgs) {
    parallel_for(a.row_count * a.width, 1 << 18, [&](i64 begin, i64 end) {
        u32 bits = 0;
        const i64 length = (end - begin) / 4;
        for (i64 at = begin; at < begin + length; at += 16) RECON_EACH(stream, 4) bits |= load<u32>(a.grad + at + stream * length);
        [[maybe_unused]] volatile u32 kept = bits;
    });
}
