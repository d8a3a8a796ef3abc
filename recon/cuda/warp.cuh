// Sums and scans across lanes, and 16-byte accesses. Blocks are one-dimensional and made of whole warps.
#pragma once

#include "kernels/common.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700  // only a hint, which older cards cannot take
#undef __grid_constant__
#define __grid_constant__
#endif

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

RECON_FN int lane_index() { return threadIdx.x % WARP; }
RECON_FN int warp_index() { return threadIdx.x / WARP; }
RECON_FN i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// How many of these lanes come before this one.
RECON_FN int rank_among(u32 lanes) { return __popc(lanes & ((1u << lane_index()) - 1)); }

// SIZE neighbouring lanes that work together, whatever the rest of their warp does.
template <int SIZE> struct Lanes {
    static RECON_FN int rank() { return threadIdx.x % SIZE; }
    static RECON_FN u32 mask() { return ALL_LANES >> (WARP - SIZE) << (lane_index() - rank()); }

    static RECON_FN float sum(float value) {
        RECON_UNROLL for (int flip = SIZE / 2; flip; flip /= 2) value += __shfl_xor_sync(mask(), value, flip);
        return value;
    }

    // Combines `carried` with the values of the earlier lanes, and moves `carried` on past all the lanes.
    template <class Combine> static RECON_FN float before(float value, float& carried, Combine combine) {
        RECON_UNROLL for (int reach = 1; reach < SIZE; reach *= 2) {
            const float earlier = __shfl_up_sync(mask(), value, reach, SIZE);
            if (rank() >= reach) value = combine(earlier, value);
        }
        value = combine(carried, value);
        const float previous = __shfl_up_sync(mask(), value, 1, SIZE), result = rank() ? previous : carried;
        carried = __shfl_sync(mask(), value, SIZE - 1, SIZE);
        return result;
    }

    static RECON_FN float sum_before(float value, float& carried) {
        return before(value, carried, [](float a, float b) { return a + b; });
    }
};

// Lane k gets the warp's sum of values[k], for k below COUNT. At each level a lane passes on half of
// its values and keeps the others, so 11 sums take 13 shuffles, not 55.
template <int COUNT, int FLIP = 1> RECON_FN float transposed_sums(const float* values) {
    if constexpr (FLIP == WARP) {
        return values[0];
    } else {
        constexpr int HALF = (COUNT + 1) / 2;
        const bool keeps_odd = lane_index() & FLIP;
        float kept[HALF];
        RECON_EACH(i, HALF) {
            const float even = values[2 * i], odd = 2 * i + 1 < COUNT ? values[2 * i + 1] : 0.f;
            kept[i] = (keeps_odd ? odd : even) + __shfl_xor_sync(ALL_LANES, keeps_odd ? even : odd, FLIP);
        }
        return transposed_sums<HALF, 2 * FLIP>(kept);
    }
}

// A row of a table that is aligned to 16 bytes, held in registers.
template <class T, int WIDTH> struct alignas(16) Row {
    static_assert(sizeof(T) * WIDTH % 16 == 0);
    T at[WIDTH];
};

template <int WIDTH, class T> RECON_FN Row<T, WIDTH> load_row(const T* table, i64 row) {
    return reinterpret_cast<const Row<T, WIDTH>*>(table)[row];
}

template <int WIDTH, class T> RECON_FN void store_row(T* table, i64 row, const Row<T, WIDTH>& values) {
    reinterpret_cast<Row<T, WIDTH>*>(table)[row] = values;
}
