// What a field sums along a ray beside colour, each sample or splat by its weight.
#pragma once

// The point field gives the first two.
enum RayTotal { ALPHA, DEPTH_SUM, PATH_SUM, DISTORTION, RAY_TOTALS };

// A ray meets the surface, or skin, where this share of its light has been stopped. A trained surface is translucent
// and backed from within, so the median lies too deep.
constexpr float SKIN_SHARE = 0.3f;

// With facets the point field gives all of these. Its distortion is a Huber loss on the distance from the skin, as a share
// of the skin's depth: square within SPREAD_CORE, and at most MOST_SPREAD. That depth takes no gradient.
enum SurfaceTotal { SKIN_DEPTH = PATH_SUM, NORMAL_SUM = RAY_TOTALS, SURFACE_TOTALS = NORMAL_SUM + 3 };
constexpr float SPREAD_CORE = 0.001f, MOST_SPREAD = 0.05f;
