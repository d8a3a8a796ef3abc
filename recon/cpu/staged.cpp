// The rasterizer's separate stages, vectorised across Gaussians.
#include "cpu/columns.h"
#include "cpu/parallel.h"
#include "kernels/staged.h"

struct LaneRows {
    const Rows& rows;

    template <int WIDTH> RECON_FN void read(const float* table, Floats* columns, i64 stride = WIDTH) const {
        load_columns<WIDTH>(table, rows, columns, stride);
    }
    template <int WIDTH> RECON_FN void write(float* table, const Floats* columns, i64 stride = WIDTH) const {
        write_columns<WIDTH, REPLACE>(table, rows, columns, stride);
    }
};

template <class Stage, class Args> static void run_rows(const Args& a, i64 begin, i64 end, float* d_camera) {
    Floats sums[CAMERA_VALUES] = {}, shares[CAMERA_VALUES] = {};
    for_row_groups(begin, end, [&](i64 row) { return Stage::wants(a, row); }, [&](const Rows& rows) {
        Stage::run(a, LaneRows{rows}, shares);
        for (int k = 0; k < CAMERA_VALUES && d_camera; ++k) sums[k] += where(lane_indices() < rows.count, shares[k]);
    });
    for (int k = 0; k < CAMERA_VALUES && d_camera; ++k) d_camera[begin / CAMERA_RUN * CAMERA_VALUES + k] += lane_sum(sums[k]);
}

#define STAGE(name, Stage, Args, d_camera) \
    RECON_CPU_KERNEL(name, Args) { parallel_for(a.count, CAMERA_RUN, [&](i64 begin, i64 end) { run_rows<Stage>(a, begin, end, d_camera); }); }

STAGE(footprints, Footprints, FootprintArgs, nullptr)
STAGE(footprints_backward, FootprintsBackward<false>, FootprintArgs, nullptr)
STAGE(footprints_backward_to_camera, FootprintsBackward<true>, FootprintArgs, a.d_camera)
STAGE(colors, Colors<false>, ColorArgs, nullptr)
STAGE(colors_backward, Colors<true>, ColorArgs, nullptr)
STAGE(colors_backward_to_camera, Colors<true>, ColorArgs, a.d_camera)
STAGE(splats, Splats<false>, SplatArgs, nullptr)
STAGE(splats_backward, Splats<true>, SplatArgs, nullptr)
