// A block is the pixels of one vector. A tile is 8 × 8 blocks, so a 64-bit mask names any set of them.
#pragma once

#include "cpu/simd.h"

constexpr int BLOCK_WIDTH = LANES == 4 ? 2 : 4, BLOCK_HEIGHT = LANES / BLOCK_WIDTH;
constexpr int TILE_WIDTH = 8 * BLOCK_WIDTH, TILE_HEIGHT = 8 * BLOCK_HEIGHT, BLOCKS = 64;
