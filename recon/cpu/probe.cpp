// The smallest library that needs all that the kernels need: vectors and OpenMP.
#include "cpu/parallel.h"
#include "cpu/simd.h"

extern "C" int vector_lanes() { return LANES; }
extern "C" int processors() { return omp_get_num_procs(); }
