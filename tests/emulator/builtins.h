// The part of CUDA C++ that a host compiler lacks. Dynamic shared memory is left out, as in the launcher.
#pragma once

#include <math.h>

#include "scheduler.h"

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __shared__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (static_cast<const uint3&>(emulator::state.thread_index))
#define blockIdx (static_cast<const uint3&>(emulator::state.block_index))
#define blockDim (static_cast<const uint3&>(emulator::state.block_size))
#define gridDim (static_cast<const uint3&>(emulator::state.grid_size))
constexpr int warpSize = 32;

#define VECTOR_TYPES(name, T)                                          \
    struct alignas(8) name##2 { T x, y; };                             \
    struct alignas(16) name##4 { T x, y, z, w; };                      \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
struct float3 { float x, y, z; };
struct int3 { int x, y, z; };
VECTOR_TYPES(float, float)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
#undef VECTOR_TYPES

namespace emulator {

template <class To, class From> To same_bits(From from) {
    static_assert(sizeof(To) <= 8 && sizeof(From) <= 8, "a warp exchanges at most 8 bytes");
    To to{};
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

inline int lane() { return state.current % 32; }

// A lane that takes no part gives poison, where a GPU gives an undefined value.
template <class T> T shuffle(Site site, unsigned mask, T value, int source) {
    static_assert(!__is_class(T), "CUDA shuffles only numbers");
    const uint64_t* offered = exchange(site, mask, same_bits<uint64_t>(value));
    return same_bits<T>(mask >> source & 1 ? offered[source] : POISON);
}

// The lanes that offered `wanted`.
inline unsigned lanes_with(Site site, unsigned mask, uint64_t value, uint64_t wanted) {
    const uint64_t* offered = exchange(site, mask, value);
    unsigned lanes = 0;
    for (int other = 0; other < 32; ++other) lanes |= unsigned(offered[other] == wanted) << other;
    return lanes & mask;
}

template <class T> struct Same { using Type = T; };

}  // namespace emulator

#define CALLER const char* file = __builtin_FILE(), int line = __builtin_LINE()
#define SITE emulator::Site{__func__, file, line}

inline void __syncthreads(CALLER) { emulator::barrier(SITE, false); }
inline int __syncthreads_count(int vote, CALLER) { return emulator::barrier(SITE, vote); }
inline int __syncthreads_or(int vote, CALLER) { return emulator::barrier(SITE, vote) != 0; }
inline int __syncthreads_and(int vote, CALLER) { return emulator::barrier(SITE, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u, CALLER) { emulator::exchange(SITE, mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}

inline unsigned __ballot_sync(unsigned mask, int vote, CALLER) { return emulator::lanes_with(SITE, mask, !!vote, 1); }
inline int __any_sync(unsigned mask, int vote, CALLER) { return emulator::lanes_with(SITE, mask, !!vote, 1) != 0; }
inline int __all_sync(unsigned mask, int vote, CALLER) { return emulator::lanes_with(SITE, mask, !!vote, 0) == 0; }

template <class T> unsigned __match_any_sync(unsigned mask, T value, CALLER) {
    const uint64_t bits = emulator::same_bits<uint64_t>(value);
    return emulator::lanes_with(SITE, mask, bits, bits);
}

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32, CALLER) {
    return emulator::shuffle(SITE, mask, value, (emulator::lane() & -width) | (source & (width - 1)));
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, CALLER) {
    const unsigned lane = emulator::lane();
    return emulator::shuffle(SITE, mask, value, lane % width >= delta ? lane - delta : lane);
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, CALLER) {
    const unsigned lane = emulator::lane();
    return emulator::shuffle(SITE, mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, CALLER) {
    const int lane = emulator::lane(), source = lane ^ flip;
    return emulator::shuffle(SITE, mask, value, source <= (lane | (width - 1)) ? source : lane);
}

#undef CALLER
#undef SITE

// Fibers switch only where they wait, so a plain update is atomic.
#define ATOMIC(name, updated)                                                          \
    template <class T> T name(T* address, typename emulator::Same<T>::Type value) { \
        const T old = *address;                                                        \
        *address = updated;                                                            \
        return old;                                                                    \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
#undef ATOMIC

template <class T>
T atomicCAS(T* address, typename emulator::Same<T>::Type expected, typename emulator::Same<T>::Type value) {
    const T old = *address;
    if (old == expected) *address = value;
    return old;
}

template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcs(const T* from) { return *from; }
template <class T> void __stcs(T* to, T value) { *to = value; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::same_bits<float>(x); }

template <class A, class B> auto min(A a, B b) { return a < b || b != b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b || b != b ? a : b; }
inline float rsqrtf(float x) { return 1.f / sqrtf(x); }
inline float __frcp_rn(float x) { return 1.f / x; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.f), 1.f); }
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
