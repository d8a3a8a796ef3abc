// The scratch of sums that span a GPU's blocks. A ticket is 0 between launches.
#pragma once

#include "kernels/common.h"

constexpr int SCAN_BLOCK = 256;  // the threads in a block of a kernel that scans

struct ScanArgs {
    i64* within;  // (threads): the sum of the earlier values of the same block
    i64* blocks;  // (blocks): that of the earlier blocks
    i32* ticket;
};

struct SumArgs {
    float* parts;   // (blocks, the number of sums)
    float* totals;  // the result
    i32* ticket;
};
