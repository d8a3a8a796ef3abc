// Features are any number of channels, blended with the weights w of a blending as gsplat's. With f = features − background,
//     image[pixel] = background + Σ w[splat, pixel]·f[splat]        over splats
//     d_table[splat] = Σ w[splat, pixel]·d_image[pixel]             over pixels
//     shade[splat, pixel] = f[splat]·d_image[pixel]                 over channels
// Each is a small matrix product. The shade joins the colour's in Blend::backward, and Σ w·shade joins `behind`.
#pragma once

#include "kernels/cuda_tiles.h"

struct FeatureArgs {
    const float* table;       // (any, channels)
    const i64* rows;          // (count): each splat's own row of the table
    const float* background;  // (channels)
    float* image;             // (height, width, channels)
    const float* d_image;     // the backward pass has these two in place of the image
    float* d_table;           // added to
    i64 channels;
};

struct FeatureBlendArgs {
    BlendArgs blending;
    FeatureArgs features;
};

struct TileFeatureArgs {
    TileBlendArgs blending;
    FeatureArgs features;
    float* behind;  // (height, width): zero at first, then Σ w·shade
};
