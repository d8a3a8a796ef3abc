// What a field sums along a ray beside colour, each sample or splat by its weight.
#pragma once

// The point field gives the first two.
enum RayTotal { ALPHA, DEPTH_SUM, PATH_SUM, DISTORTION, RAY_TOTALS };

// With facets it gives all of these. Its distortion is a Huber loss on the distance from the median depth, as a share of
// that depth: square within SPREAD_CORE, and at most MOST_SPREAD. Like the path sum, the median takes no gradient.
enum SurfaceTotal { MEDIAN_DEPTH = PATH_SUM, NORMAL_SUM = RAY_TOTALS, SURFACE_TOTALS = NORMAL_SUM + 3 };
constexpr float SPREAD_CORE = 0.001f, MOST_SPREAD = 0.05f;
