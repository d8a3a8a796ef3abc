// One vector type as wide as the processor: 16 lanes with AVX-512, 8 with AVX2, 4 with NEON or SSE.
// Include this before any header of formulas, so that their templates see these overloads.
#pragma once

#include <cstring>
#include <utility>

#include "kernels/common.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Tests set RECON_LANES to run other processors' widths.
#if defined(RECON_LANES)
constexpr int LANES = RECON_LANES;
#elif defined(__AVX512F__)
constexpr int LANES = 16;
#define RECON_X86(name) _mm512_##name##_ps
#elif defined(__AVX2__)
constexpr int LANES = 8;
#define RECON_X86(name) _mm256_##name##_ps
#elif defined(__SSE2__)
constexpr int LANES = 4;
#define RECON_X86(name) _mm_##name##_ps
#else
constexpr int LANES = 4;
#endif

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = i32 __attribute__((vector_size(4 * LANES)));  // also what comparisons give: 0 or -1

template <class V = Floats, class T> RECON_FN V load(const T* from) {
    V value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class V, class T> RECON_FN void store(T* to, V value) { std::memcpy(to, &value, sizeof value); }

RECON_FN Floats broadcast(float value) { return constant<Floats>(value); }
RECON_FN Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
RECON_FN Ints truncated(Floats x) { return __builtin_convertvector(x, Ints); }
RECON_FN Ints bits_of(Floats x) { return (Ints)x; }
RECON_FN Floats from_bits(Ints x) { return (Floats)x; }
RECON_FN Floats where(Ints mask, Floats x) { return (Floats)(mask & (Ints)x); }
RECON_FN Floats absolute(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

// Adam's moments decay towards zero, and arithmetic on denormals is many times slower on x86.
struct FlushDenormals {
#ifdef __SSE2__
    const unsigned saved = _mm_getcsr();
    FlushDenormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

RECON_FN Ints lane_indices() {
    Ints indices;
    RECON_UNROLL for (int lane = 0; lane < LANES; ++lane) indices[lane] = lane;
    return indices;
}

RECON_FN Ints gathered(const i32* table, Ints indices) {
    i32 at[LANES];
    store(at, indices);
    Ints values;
    RECON_UNROLL for (int lane = 0; lane < LANES; ++lane) values[lane] = table[at[lane]];
    return values;
}

#if defined(RECON_X86)
RECON_FN Floats square_root(Floats x) { return RECON_X86(sqrt)(x); }
RECON_FN Floats lesser(Floats a, Floats b) { return RECON_X86(min)(a, b); }
RECON_FN Floats greater(Floats a, Floats b) { return RECON_X86(max)(a, b); }
#else
RECON_FN Floats square_root(Floats x) {
    RECON_UNROLL for (int lane = 0; lane < LANES; ++lane) x[lane] = square_root(x[lane]);
    return x;
}
#endif

// Bit `lane` is set where the mask is.
RECON_FN u32 lane_bits(Ints mask) {
#if defined(RECON_X86) && defined(__AVX512F__)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(RECON_X86)
    return RECON_X86(movemask)((Floats)mask);
#elif defined(__aarch64__) && !defined(RECON_LANES)
    return vaddvq_s32(mask & Ints{1, 2, 4, 8});
#else
    u32 bits = 0;
    for (int lane = 0; lane < LANES; ++lane) bits |= u32(mask[lane] != 0) << lane;
    return bits;
#endif
}

// Writes the lanes whose bits are set one after another, and may write anything in the rest of a vector's length.
template <class V, class T> RECON_FN void store_packed(T* to, u32 bits, V values) {
#if defined(RECON_X86) && defined(__AVX512F__)
    store(to, _mm512_maskz_compress_epi32(__mmask16(bits), (__m512i)values));
#else
    RECON_UNROLL for (int lane = 0; lane < LANES; ++lane) *to = values[lane], to += bits >> lane & 1;
#endif
}

// Valid for x in [-126, 126]; the relative error is below 3e-7.
RECON_FN Floats power_of_two_in_range(Floats x) {
    const float rounder = 12582912.f;  // 1.5 · 2²³: adding it leaves the nearest integer in the low bits
    Floats shifted = x + rounder, f = x - (shifted - rounder);
    Floats p = ((((1.32647e-3f * f + 9.671513e-3f) * f + 5.550733e-2f) * f + 0.24022242f) * f + 0.693147f) * f + 1.f;
    return (Floats)((Ints)p + ((Ints)shifted << 23));
}

RECON_FN Floats power_of_two(Floats x) {
    return power_of_two_in_range(lesser(broadcast(125.f), greater(broadcast(-125.f), x)));
}

// For positive, normal x.
RECON_FN Floats log_two(Floats x) {
    Ints exponent = ((Ints)x - 0x3f3504f3) >> 23;  // leaves a mantissa in [√½, √2)
    Floats mantissa = (Floats)((Ints)x - (exponent << 23));
    Floats s = (mantissa - 1.f) / (mantissa + 1.f), s2 = s * s;
    return to_floats(exponent) + 2 * LOG2_E * s * (1.f + s2 * (1.f / 3 + s2 * (1.f / 5 + s2 * (1.f / 7))));
}

// For |x| below 2³¹.
RECON_FN Floats round_down(Floats x) {
#if defined(RECON_X86) && defined(__AVX2__)
    return RECON_X86(floor)(x);
#else
    Floats whole = to_floats(truncated(x));
    return whole + to_floats(whole > x);
#endif
}

template <int... INDEX> RECON_FN Floats shuffled(Floats a, Floats b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, INDEX...);
#else
    return __builtin_shuffle(a, b, Ints{INDEX...});
#endif
}

// Swaps the odd runs of RUN lanes in `a` with the even runs in `b`.
template <int RUN, int... LANE> RECON_FN void swap_runs(Floats& a, Floats& b, std::integer_sequence<int, LANE...>) {
    Floats even = shuffled<(LANE & RUN ? LANES + LANE - RUN : LANE)...>(a, b);
    b = shuffled<(LANE & RUN ? LANES + LANE : LANE + RUN)...>(a, b);
    a = even;
}

// Transposes, in place, each square of SIDE vectors by SIDE lanes.
template <int SIDE = LANES, int RUN = SIDE / 2> RECON_FN void transpose(Floats* rows) {
    RECON_UNROLL for (int i = 0; i < SIDE; ++i)
        if (!(i & RUN)) swap_runs<RUN>(rows[i], rows[i + RUN], std::make_integer_sequence<int, LANES>());
    if constexpr (RUN > 1) transpose<SIDE, RUN / 2>(rows);
}

// Lane i of the result is the sum of rows[i]. Overwrites the LANES rows.
template <int RUN = LANES / 2> RECON_FN Floats row_sums(Floats* rows) {
    RECON_UNROLL for (int i = 0; i < RUN; ++i) {
        swap_runs<RUN>(rows[i], rows[i + RUN], std::make_integer_sequence<int, LANES>());
        rows[i] += rows[i + RUN];
    }
    if constexpr (RUN > 1) return row_sums<RUN / 2>(rows);
    return rows[0];
}

template <int RUN = LANES / 2> RECON_FN float lane_sum(Floats x) {
    Floats other = x;
    swap_runs<RUN>(x, other, std::make_integer_sequence<int, LANES>());
    if constexpr (RUN > 1) return lane_sum<RUN / 2>(x + other);
    return (x + other)[0];
}
