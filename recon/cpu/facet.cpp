// Facets, vectorised across Gaussians.
#include "cpu/columns.h"
#include "cpu/parallel.h"
#include "kernels/facet.h"

template <class Wanted, class Body> static void for_facets(const ProjectArgs& a, Wanted wanted, Body body) {
    parallel_for(a.count, 1024, [&](i64 begin, i64 end) {
        for_row_groups(begin, end, wanted, [&](const Rows& rows) {
            Shape<Floats> shape = {};
            load_columns<3>(a.means, rows, shape.mean);
            load_columns<3>(a.log_scales, rows, shape.log_scale);
            load_columns<4>(a.quaternions, rows, shape.quaternion);
            body(rows, FacetOf<Floats>(a, shape));
        });
    });
}

RECON_CPU_KERNEL(facets, FacetArgs) {
    const auto visible = [&](i64 row) { return a.projection.splats[row * SPLAT_SIZE + REACH_X] > 0.f; };
    for_facets(a.projection, visible, [&](const Rows& rows, const FacetOf<Floats>& found) {
        write_columns<FACET_SIZE, REPLACE>(a.facets, rows, found.facet);
    });
}

RECON_CPU_KERNEL(facets_backward, FacetArgs) {
    for_facets(a.projection, [&](i64 row) { return a.seen[row]; }, [&](const Rows& rows, const FacetOf<Floats>& found) {
        Floats d_facet[LEAN_LIMIT], d_log_scale[3], d_quaternion[4];
        load_columns<LEAN_LIMIT>(a.d_facets, rows, d_facet, FACET_SIZE);
        found.backward(d_facet, d_log_scale, d_quaternion);
        write_columns<3, ADD>(a.d_log_scales, rows, d_log_scale);
        write_columns<4, ADD>(a.d_quaternions, rows, d_quaternion);
    });
}
