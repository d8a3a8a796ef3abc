// The rasterizer's separate stages, a thread a Gaussian.
#include "cuda/warp.cuh"
#include "kernels/staged.h"

constexpr int THREADS = 128;

struct ThreadRow {
    i64 row;

    template <int WIDTH> RECON_FN void read(const float* table, float* columns, i64 stride = WIDTH) const {
        RECON_EACH(i, WIDTH) columns[i] = table[row * stride + i];
    }
    template <int WIDTH> RECON_FN void write(float* table, const float* columns, i64 stride = WIDTH) const {
        RECON_EACH(i, WIDTH) table[row * stride + i] = columns[i];
    }
};

template <class Stage, class Args> RECON_FN void run_row(const Args& a, float* d_camera = nullptr) {
    const i64 row = thread_number();
    const bool wanted = row < a.count && Stage::wants(a, row);
    float shares[CAMERA_VALUES] = {};
    if (wanted) Stage::run(a, ThreadRow{row}, shares);
    if (d_camera && __any_sync(ALL_LANES, wanted)) {
        const float sum = transposed_sums<CAMERA_VALUES>(shares);
        if (lane_index() < CAMERA_VALUES) atomicAdd(d_camera + row / CAMERA_RUN * CAMERA_VALUES + lane_index(), sum);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) footprints(const __grid_constant__ FootprintArgs a) {
    run_row<Footprints>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) footprints_backward(const __grid_constant__ FootprintArgs a) {
    run_row<FootprintsBackward<false>>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) footprints_backward_to_camera(const __grid_constant__ FootprintArgs a) {
    run_row<FootprintsBackward<true>>(a, a.d_camera);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) colors(const __grid_constant__ ColorArgs a) {
    run_row<Colors<false>>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) colors_backward(const __grid_constant__ ColorArgs a) {
    run_row<Colors<true>>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) colors_backward_to_camera(const __grid_constant__ ColorArgs a) {
    run_row<Colors<true>>(a, a.d_camera);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) splats(const __grid_constant__ SplatArgs a) {
    run_row<Splats<false>>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) splats_backward(const __grid_constant__ SplatArgs a) {
    run_row<Splats<true>>(a);
}
