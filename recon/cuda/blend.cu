// Alpha blending of sorted splats into planes: colour, and with it geometry or facets.
#include "cuda/blend.cuh"

template <int PLANES, bool AS_GSPLAT = false> RECON_FN void blend_tile(const TileBlendArgs& a) {
    Pixel pixels[PIXELS];
    float colors[PIXELS][PLANES] = {};
    RECON_EACH(i, PIXELS) pixels[i].start(a, i);
    for_brushes<PLANES>(a, pixels, [&](const Brush<PLANES> brush) {
        RECON_EACH(i, PIXELS) {
            const float u = pixels[i].u(brush), v = pixels[i].v(brush);
            Blend<float, AS_GSPLAT>(u, v, brush.log_opacity, a.min_transmittance, pixels[i].transmittance).paint(u, v, brush, colors[i]);
        }
    });
    if constexpr (PLANES == SURFACE_PLANES) {
        float inverses[PIXELS];
        RECON_EACH(i, PIXELS) pixels[i].start(a, i), inverses[i] = inverse_skin(colors[i][SKIN_PLANE]);
        for_brushes<PLANES>(a, pixels, [&](const Brush<PLANES> brush) {
            RECON_EACH(i, PIXELS) {
                const float u = pixels[i].u(brush), v = pixels[i].v(brush);
                const Blend<float, false> turn(u, v, brush.log_opacity, a.min_transmittance, pixels[i].transmittance);
                colors[i][SPREAD_PLANE] += turn.spread(u, v, brush, inverses[i]);
            }
        });
    }
    RECON_EACH(i, PIXELS) RECON_EACH(c, PLANES)
        if (pixels[i].offset >= 0) a.image[c * a.width * a.height + pixels[i].offset] = colors[i][c] + behind_plane(a.background, c);
}

template <int PLANES, bool AS_GSPLAT = false> RECON_FN void blend_tile_backward(const TileBlendArgs& a) {
    BackwardPass<PLANES, AS_GSPLAT> pass(a);
    for_brushes<PLANES>(a, pass.pixels, [&](const Brush<PLANES> brush) { pass.visit(a, brush, nullptr); });
}

extern "C" __global__ void __launch_bounds__(THREADS, 8) blend(const __grid_constant__ TileBlendArgs a) {
    blend_tile<COLOR_PLANES>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 6) blend_backward(const __grid_constant__ TileBlendArgs a) {
    blend_tile_backward<COLOR_PLANES>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 6) blend_with_geometry(const __grid_constant__ TileBlendArgs a) {
    blend_tile<GEOMETRY_PLANES>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 5) blend_with_geometry_backward(const __grid_constant__ TileBlendArgs a) {
    blend_tile_backward<GEOMETRY_PLANES>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) blend_with_facets(const __grid_constant__ TileBlendArgs a) {
    blend_tile<SURFACE_PLANES>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) blend_with_facets_backward(const __grid_constant__ TileBlendArgs a) {
    blend_tile_backward<SURFACE_PLANES>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 6) blend_as_gsplat_with_geometry(const __grid_constant__ TileBlendArgs a) {
    blend_tile<GEOMETRY_PLANES, true>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 6) blend_as_gsplat_backward(const __grid_constant__ TileBlendArgs a) {
    blend_tile_backward<COLOR_PLANES, true>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 5) blend_as_gsplat_with_geometry_backward(const __grid_constant__ TileBlendArgs a) {
    blend_tile_backward<GEOMETRY_PLANES, true>(a);
}

extern "C" __global__ void __launch_bounds__(THREADS, 8) moments_to_gradients(const __grid_constant__ TileBlendArgs a) {
    const i64 row = thread_number();
    if (row >= a.count) return;
    const auto moments = load_row<SPLAT_SIZE>(a.d_splats, row);
    const bool seen = a.seen[row] = (a.as_gsplat ? a.splats[row * SPLAT_SIZE + REACH_X] : moments.at[W]) > 0.f;
    if (!seen) return;
    Row<float, SPLAT_SIZE> gradient;
    const auto splat = load_row<SPLAT_SIZE>(a.splats, row);
    splat_gradient(splat.at, moments.at, gradient.at);
    if (a.facets) {
        auto d_facet = load_row<FACET_SIZE>(a.d_facets, row);
        const auto sums = d_facet;
        facet_gradient(splat.at, load_row<FACET_SIZE>(a.facets, row).at, sums.at, gradient.at, d_facet.at);
        store_row(a.d_facets, row, d_facet);
    }
    store_row(a.d_splats, row, gradient);
}
