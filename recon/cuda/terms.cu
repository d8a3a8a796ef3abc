// The further terms of the loss. A block takes a part.
#include "cuda/reduce.cuh"
#include "kernels/depth_loss.h"
#include "kernels/surface_loss.h"

constexpr int THREADS = 256;

struct Block {
    using Sum = float;
    static constexpr int SIZE = THREADS;
    static RECON_FN int rank() { return threadIdx.x; }
    template <int COUNT> static RECON_FN void join(Sum* sums) {
        block_sums<COUNT>(sums);
        __syncthreads();  // the next call uses the same shared memory
    }
};

RECON_FN void finish(const TermArgs& a, float value) {
    if (gets_sums<1>(a.sum, &value)) append_term(a, value);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) measure_depth(const __grid_constant__ DepthArgs a) {
    float counted = measure_depth_part<Block>(a, blockIdx.x);
    if (gets_sums<1>(a.term.sum, &counted)) *a.counted = counted;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) depth_loss(const __grid_constant__ DepthArgs a) {
    finish(a.term, depth_loss_part<Block>(a, blockIdx.x));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) spread_loss(const __grid_constant__ SpreadArgs a) {
    finish(a.term, spread_loss_part<Block>(a, blockIdx.x));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) find_rays(const __grid_constant__ NormalArgs a) {
    const CameraArgs& camera = a.term.frame.camera;
    const u32 pixel = thread_number(), width = camera.width;
    if (pixel >= a.term.pixels) return;
    float ray[2];
    unproject(camera, pixel % width + 0.5f, pixel / width + 0.5f, ray, [](bool holds) { return holds; });
    RECON_EACH(i, 2) a.rays[i * a.term.pixels + pixel] = ray[i];
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) normal_loss(const __grid_constant__ NormalArgs a) {
    finish(a.term, normal_loss_part<Block>(a, blockIdx.x));
}
