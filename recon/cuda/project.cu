// Projection and colour, a thread a Gaussian. A warp moves its Gaussians' harmonics together, through shared memory.
#include "cuda/warp.cuh"
#include "kernels/projection.h"

constexpr int THREADS = 128;
constexpr int SH_ROW = 3 * SH_REST;  // odd, so the lanes' rows start in different banks

RECON_FN Shape<float> load_shape(const ProjectArgs& a, i64 row) {
    Shape<float> shape;
    RECON_EACH(i, 3) shape.mean[i] = a.means[3 * row + i], shape.log_scale[i] = a.log_scales[3 * row + i];
    RECON_EACH(i, 4) shape.quaternion[i] = a.quaternions[4 * row + i];
    shape.opacity_logit = a.opacity_logits[row];
    return shape;
}

// Calls move(place in shared memory, place in the table) on the harmonics of the lanes that want it, coalesced.
template <class Move> RECON_FN void move_harmonics(bool wanted, Move move) {
    __syncwarp();
    const u32 lanes = __ballot_sync(ALL_LANES, wanted);
    if (!lanes) return;
    const int first = warp_index() * WARP * SH_ROW;
    const i64 block_first = i64(blockIdx.x) * THREADS * SH_ROW;
    _Pragma("unroll 9") for (int round = 0; round < SH_ROW; ++round) {
        const int i = round * WARP + lane_index();
        if (lanes >> (i / SH_ROW) & 1) move(first + i, block_first + first + i);
    }
    __syncwarp();
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) project(const __grid_constant__ ProjectArgs a) {
    __shared__ float staged[THREADS * SH_ROW];
    const i64 row = thread_number();
    Row<float, SPLAT_SIZE> splat = {};
    Shape<float> shape = {};
    if (row < a.count) {
        shape = load_shape(a, row);
        Projection<float>(a, shape).write(a.camera, splat.at);
    }
    const bool visible = splat.at[REACH_X] > 0.f;
    move_harmonics(visible && a.degree, [&](int to, i64 from) { staged[to] = a.sh_rest[from]; });
    if (visible) {
        const Shading<float> shading(a.camera, shape.mean, a.degree);
        RECON_EACH(c, 3) {
            float rest[SH_REST];
            RECON_EACH(k, SH_REST) rest[k] = a.degree ? staged[threadIdx.x * SH_ROW + c * SH_REST + k] : 0.f;
            splat.at[RED + c] = shading.channel(a.sh_dc[3 * row + c], rest);
        }
    }
    if (row < a.count) store_row(a.splats, row, splat);
}

template <int WIDTH> RECON_FN void add_to_row(float* table, i64 row, const float* values) {
    float old[WIDTH];  // all loads go out before the first store
    RECON_EACH(i, WIDTH) old[i] = table[row * WIDTH + i];
    RECON_EACH(i, WIDTH) table[row * WIDTH + i] = old[i] + values[i];
}

// Replaces the Gaussian's higher harmonics, in `rest`, by their gradients.
template <bool BY_CAMERA> RECON_FN void backward_row(const ProjectBackwardArgs& a, i64 row, float* rest, float* d_camera) {
    const ProjectArgs& f = a.forward;
    const auto splat = load_row<SPLAT_SIZE>(f.splats, row), d_splat = load_row<SPLAT_SIZE>(a.d_splats, row);
    if (a.statistics) add_statistics(a, splat.at, d_splat.at, a.statistics + row * STATISTICS);
    const Shape<float> shape = load_shape(f, row);
    Shape<float> d = Projection<float>(f, shape).backward<BY_CAMERA>(f.camera, shape.mean, d_splat.at, d_camera);

    float d_color[3], d_dc[3];
    RECON_EACH(c, 3) {
        d_color[c] = splat.at[RED + c] > 0.f ? d_splat.at[RED + c] : 0.f;
        d_dc[c] = SH_0 * d_color[c];
    }
    if (f.degree) {
        const Shading<float> shading(f.camera, shape.mean, f.degree);
        float d_basis[SH_REST] = {};
        RECON_EACH(c, 3) RECON_EACH(k, SH_REST) {
            d_basis[k] += d_color[c] * rest[c * SH_REST + k];
            rest[c * SH_REST + k] = d_color[c] * shading.basis[k];
        }
        shading.backward(d_basis, f.degree, d.mean, d_camera + POSITION);
    }
    add_to_row<3>(a.gradients.means, row, d.mean);
    add_to_row<3>(a.gradients.log_scales, row, d.log_scale);
    add_to_row<4>(a.gradients.quaternions, row, d.quaternion);
    add_to_row<1>(a.gradients.opacity_logits, row, &d.opacity_logit);
    add_to_row<3>(a.gradients.sh_dc, row, d_dc);
}

template <bool BY_CAMERA> RECON_FN void backward_rows(const ProjectBackwardArgs& a) {
    __shared__ float staged[THREADS * SH_ROW];
    const i64 row = thread_number();
    const bool seen = row < a.forward.count && a.seen[row], has_harmonics = seen && a.forward.degree;
    move_harmonics(has_harmonics, [&](int to, i64 from) { staged[to] = a.forward.sh_rest[from]; });
    float d_camera[CAMERA_VALUES] = {};
    if (seen) backward_row<BY_CAMERA>(a, row, staged + threadIdx.x * SH_ROW, d_camera);
    if (BY_CAMERA && __any_sync(ALL_LANES, seen)) {
        const float sum = transposed_sums<CAMERA_VALUES>(d_camera);
        if (lane_index() < CAMERA_VALUES) atomicAdd(a.d_camera + row / CAMERA_RUN * CAMERA_VALUES + lane_index(), sum);
    }
    // No other thread adds here. An atomic is used because it does not wait for the old value.
    move_harmonics(has_harmonics, [&](int from, i64 to) { atomicAdd(a.gradients.sh_rest + to, staged[from]); });
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) project_backward(const __grid_constant__ ProjectBackwardArgs a) {
    backward_rows<false>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) project_backward_to_camera(const __grid_constant__ ProjectBackwardArgs a) {
    backward_rows<true>(a);
}
