// Types and scalar maths that the C++ and CUDA compilers both read. No system header: NVRTC has none.
// Formulas are templates over F, which is float on a GPU and a SIMD vector (cpu/simd.h) on a CPU.
#pragma once

using u8 = unsigned char;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

#ifdef __CUDACC__
#define RECON_FN __device__ __forceinline__
#define RECON_MATH(name) name
#define RECON_UNROLL _Pragma("unroll")
#else
#define RECON_FN inline __attribute__((always_inline))
#define RECON_MATH(name) __builtin_##name
#define RECON_UNROLL _Pragma("GCC unroll 64")
#endif

// An unrolled loop, which keeps small arrays in registers.
#define RECON_EACH(index, count) RECON_UNROLL for (int index = 0; index < count; ++index)

constexpr float LOG2_E = 1.44269504f;
constexpr float LN_2 = 0.693147181f;

RECON_FN float square_root(float x) { return RECON_MATH(sqrtf)(x); }
RECON_FN float power_of_two(float x) { return RECON_MATH(exp2f)(x); }
RECON_FN float power_of_two_in_range(float x) {
#ifdef __CUDA_ARCH__  // one instruction, good to 2 ulp, where exp2f also cares for subnormal results
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return power_of_two(x);
#endif
}
RECON_FN float log_two(float x) { return RECON_MATH(log2f)(x); }
RECON_FN float round_down(float x) { return RECON_MATH(floorf)(x); }
RECON_FN float absolute(float x) { return RECON_MATH(fabsf)(x); }

#ifdef __CUDACC__
RECON_FN i32 bits_of(float x) { return __float_as_int(x); }
RECON_FN float from_bits(i32 x) { return __int_as_float(x); }
RECON_FN int count_bits(u64 x) { return __popcll(x); }
#else
RECON_FN int count_bits(u64 x) { return __builtin_popcountll(x); }
#endif

// What cpu/simd.h has for vectors, for one lane.
RECON_FN i32 truncated(float x) { return i32(x); }
RECON_FN float to_floats(i32 x) { return float(x); }
RECON_FN i32 gathered(const i32* table, i32 index) { return table[index]; }
RECON_FN u32 lane_bits(bool is_set) { return is_set; }

// `value` in every lane of F.
template <class F> RECON_FN F constant(float value) { return value - F{}; }

// A NaN in `a` gives `b`.
template <class T> RECON_FN T lesser(T a, T b) { return a < b ? a : b; }
template <class T> RECON_FN T greater(T a, T b) { return a > b ? a : b; }
template <class T> RECON_FN T clamped(T x, T low, T high) { return lesser(greater(x, low), high); }

template <class F> RECON_FN F dot3(const F* a, const F* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

RECON_FN i64 divide_up(i64 count, i64 size) { return (count + size - 1) / size; }
