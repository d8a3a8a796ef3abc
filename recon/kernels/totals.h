// What a field sums along a ray beside colour, each sample or splat by its weight.
#pragma once

// The point field gives the first two.
enum RayTotal { ALPHA, DEPTH_SUM, PATH_SUM, DISTORTION, RAY_TOTALS };
