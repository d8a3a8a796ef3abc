// The further terms of the loss. A thread takes a part at a time, and the parts are summed in order.
#include <numeric>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "kernels/depth_loss.h"
#include "kernels/surface_loss.h"

struct Thread {
    using Sum = double;
    static constexpr int SIZE = 1;
    static int rank() { return 0; }
    template <int COUNT> static void join(Sum*) {}
};

template <class Args> static float sum_of_parts(const Args& a, const TermArgs& term, float (*take)(const Args&, i64)) {
    const i64 parts = term.groups * term.slices;
    parallel_for(parts, divide_up(4096 * parts, term.pixels), [&](i64 begin, i64 end) {
        const Args own = a;  // which no store can change
        for (i64 part = begin; part < end; ++part) term.sum.parts[part] = take(own, part);
    });
    return std::accumulate(term.sum.parts, term.sum.parts + parts, 0.0);
}

RECON_CPU_KERNEL(measure_depth, DepthArgs) { *a.counted = sum_of_parts(a, a.term, measure_depth_part<Thread>); }

RECON_CPU_KERNEL(depth_loss, DepthArgs) { append_term(a.term, sum_of_parts(a, a.term, depth_loss_part<Thread>)); }

RECON_CPU_KERNEL(spread_loss, SpreadArgs) { append_term(a.term, sum_of_parts(a, a.term, spread_loss_part<Thread>)); }

RECON_CPU_KERNEL(find_rays, NormalArgs) {
    const CameraArgs camera = a.term.frame.camera;
    parallel_for(camera.height, 16, [&](i64 begin, i64 end) {
        for (i64 y = begin; y < end; ++y)
            for (i64 x = 0; x < camera.width; x += LANES) {
                const int count = lesser<i64>(LANES, camera.width - x);
                const Floats across = lesser(to_floats(lane_indices()), broadcast(count - 1)) + (x + 0.5f);
                Floats ray[2];
                unproject(camera, across, broadcast(y + 0.5f), ray, [](Ints mask) { return lane_bits(mask); });
                RECON_EACH(i, 2) std::memcpy(a.rays + i * a.term.pixels + y * camera.width + x, &ray[i], count * sizeof(float));
            }
    });
}

RECON_CPU_KERNEL(normal_loss, NormalArgs) { append_term(a.term, sum_of_parts(a, a.term, normal_loss_part<Thread>)); }
