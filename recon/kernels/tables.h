// Operations that torch has too. A recorded step needs them as kernels of ours.
#pragma once

#include "kernels/common.h"

struct UniteArgs {
    bool* mask;
    const bool* added;
    i64 count;
};

struct ClearArgs {
    float* values;  // (quads, 4)
    i64 quads;
};
