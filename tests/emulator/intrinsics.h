// What NVRTC offers a kernel that includes no header, written for g++.
#pragma once
#include "exports.h"

#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : emu::fail("false assumption at line %d", __LINE__))
#define __trap() emu::fail("trap at line %d", __LINE__)

constexpr int warpSize = 32;

// Vector types

#define EMU_VECTORS(name, T)                                                          \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };     \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define EMU_ALL_VECTORS(name, T) struct name##3 { T x, y, z; }; EMU_VECTORS(name, T)
EMU_VECTORS(uint, unsigned)
EMU_ALL_VECTORS(char, signed char)
EMU_ALL_VECTORS(uchar, unsigned char)
EMU_ALL_VECTORS(short, short)
EMU_ALL_VECTORS(ushort, unsigned short)
EMU_ALL_VECTORS(int, int)
EMU_ALL_VECTORS(longlong, long long)
EMU_ALL_VECTORS(ulonglong, unsigned long long)
EMU_ALL_VECTORS(float, float)
EMU_ALL_VECTORS(double, double)

// Barriers and warps

#define EMU_LINE int line = __builtin_LINE()

inline void __syncthreads(EMU_LINE) { emu::barrier(false, line); }
inline int __syncthreads_count(int vote, EMU_LINE) { return emu::barrier(vote, line); }
inline int __syncthreads_or(int vote, EMU_LINE) { return emu::barrier(vote, line) != 0; }
inline int __syncthreads_and(int vote, EMU_LINE) { return emu::barrier(!vote, line) == 0; }
inline void __threadfence() {}
inline void __threadfence_block() {}

inline void __syncwarp(unsigned mask = ~0u, EMU_LINE) { emu::warp_op(emu::SYNC, mask, 0, 0, line); }
inline unsigned __activemask() { return 1u << emu::current % 32; }  // CUDA promises no convergence
inline unsigned __ballot_sync(unsigned mask, int vote, EMU_LINE) { return emu::warp_op(emu::BALLOT, mask, vote != 0, 0, line); }
inline int __any_sync(unsigned mask, int vote, EMU_LINE) { return __ballot_sync(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, EMU_LINE) { return __ballot_sync(mask, !vote, line) == 0; }

namespace emu {
template <class To, class From> inline To bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof from < sizeof to ? sizeof from : sizeof to);
    return to;
}
// `place` is counted within the caller's group of `width` lanes; outside it, the caller keeps its own value.
template <class T> inline T shuffle(unsigned mask, T value, int place, int width, int line) {
    int lane = current % 32, source = place < 0 || place >= width ? lane : (lane & -width) + place;
    return bits<T>(warp_op(SHUFFLE, mask, bits<int64_t>(value), source, line));
}
}

template <class T> inline auto __shfl_sync(unsigned mask, T value, int source, int width = 32, EMU_LINE) {
    return emu::shuffle(mask, +value, source & (width - 1), width, line);
}
template <class T> inline auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, EMU_LINE) {
    return emu::shuffle(mask, +value, emu::current % width - int(delta), width, line);
}
template <class T> inline auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, EMU_LINE) {
    return emu::shuffle(mask, +value, emu::current % width + int(delta), width, line);
}
template <class T> inline auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, EMU_LINE) {
    int lane = emu::current % 32, source = (lane ^ flip) & 31;  // earlier groups can be read, later ones cannot
    return emu::shuffle(mask, +value, source < (lane & -width) + width ? source : lane, 32, line);
}
template <class T> inline unsigned __match_any_sync(unsigned mask, T value, EMU_LINE) {
    return emu::warp_op(emu::MATCH, mask, emu::bits<int64_t>(value), 0, line);
}
#define EMU_REDUCE(name, op) \
    template <class T> inline auto name(unsigned mask, T value, EMU_LINE) { return decltype(+value)(emu::warp_op(emu::op, mask, value, 0, line)); }
EMU_REDUCE(__reduce_add_sync, ADD)
EMU_REDUCE(__reduce_min_sync, MIN)
EMU_REDUCE(__reduce_max_sync, MAX)
EMU_REDUCE(__reduce_and_sync, AND)
EMU_REDUCE(__reduce_or_sync, OR)
EMU_REDUCE(__reduce_xor_sync, XOR)

// Memory. Fibers switch only where they wait, so plain reads and writes are atomic.

#define EMU_ATOMIC(name, update) \
    template <class T> inline T name(T* address, std::common_type_t<T> value) { T old = *address; *address = update; return old; }
EMU_ATOMIC(atomicAdd, old + value)
EMU_ATOMIC(atomicSub, old - value)
EMU_ATOMIC(atomicExch, value)
EMU_ATOMIC(atomicMin, value < old ? value : old)
EMU_ATOMIC(atomicMax, value > old ? value : old)
EMU_ATOMIC(atomicAnd, old & value)
EMU_ATOMIC(atomicOr, old | value)
EMU_ATOMIC(atomicXor, old ^ value)
EMU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
template <class T> inline T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
    return atomicExch(address, *address == expected ? value : *address);
}

template <class T> inline T __ldg(const T* address) { return *address; }
template <class T> inline T __ldcg(const T* address) { return *address; }
template <class T> inline T __ldcs(const T* address) { return *address; }
template <class T> inline void __stcg(T* address, std::common_type_t<T> value) { *address = value; }
template <class T> inline void __stcs(T* address, std::common_type_t<T> value) { *address = value; }

// Integers

template <class A, class B> constexpr auto min(A a, B b) {
    using T = decltype(a + b);
    return T(b) < T(a) || a != a ? T(b) : T(a);
}
template <class A, class B> constexpr auto max(A a, B b) {
    using T = decltype(a + b);
    return T(b) > T(a) || a != a ? T(b) : T(a);
}
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __ffsll(unsigned long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F));
}
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

namespace emu {
inline uint64_t join(unsigned low, unsigned high) { return uint64_t(high) << 32 | low; }
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) { return emu::join(low, high) << (shift & 31) >> 32; }
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) { return emu::join(low, high) << min(shift, 32) >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) { return emu::join(low, high) >> (shift & 31); }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) { return emu::join(low, high) >> min(shift, 32); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    auto pick = [=](int i) { return unsigned(emu::join(low, high) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

#define EMU_PACKED(name, T, result)                                                   \
    inline unsigned name(unsigned left, unsigned right) {                             \
        unsigned packed = 0;                                                          \
        for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(T)) {                \
            int a = T(left >> shift), b = T(right >> shift);                          \
            packed |= unsigned(std::make_unsigned_t<T>(result)) << shift;             \
        }                                                                             \
        return packed;                                                                \
    }
EMU_PACKED(__vcmpeq4, uint8_t, -(a == b))
EMU_PACKED(__vcmpne4, uint8_t, -(a != b))
EMU_PACKED(__vadd2, uint16_t, a + b)
EMU_PACKED(__vsub2, uint16_t, a - b)
EMU_PACKED(__vmins2, int16_t, min(a, b))
EMU_PACKED(__vmaxs2, int16_t, max(a, b))

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
    return sum;
}
inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum = unsigned(sum) + int8_t(a >> shift) * int8_t(b >> shift);
    return sum;
}

// Floats. The build turns contraction off, so each operator rounds once.

#include <math.h>

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fsqrt_rn(float a) { return sqrtf(a); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline float __saturatef(float a) { return min(max(a, 0.0f), 1.0f); }

namespace emu {
template <class T> inline T saturate(double whole, T lowest, T highest) {
    return whole != whole ? 0 : whole <= lowest ? lowest : whole >= highest ? highest : T(whole);
}
}
#define EMU_ROUND(mode, round)                                                                                 \
    inline int __float2int_##mode(float a) { return emu::saturate(round(a), INT32_MIN, INT32_MAX); }           \
    inline unsigned __float2uint_##mode(float a) { return emu::saturate(round(a), 0u, UINT32_MAX); }           \
    inline int __double2int_##mode(double a) { return a != a ? INT32_MIN : emu::saturate(round(a), INT32_MIN, INT32_MAX); }
EMU_ROUND(rn, rint)
EMU_ROUND(rz, trunc)
EMU_ROUND(rd, floor)
EMU_ROUND(ru, ceil)
inline float __int2float_rn(int a) { return a; }
inline float __uint2float_rn(unsigned a) { return a; }
inline float __double2float_rn(double a) { return a; }

inline unsigned __float_as_uint(float a) { return emu::bits<unsigned>(a); }
inline int __float_as_int(float a) { return emu::bits<int>(a); }
inline float __uint_as_float(unsigned a) { return emu::bits<float>(a); }
inline float __int_as_float(int a) { return emu::bits<float>(a); }
inline long long __double_as_longlong(double a) { return emu::bits<long long>(a); }
inline double __longlong_as_double(long long a) { return emu::bits<double>(a); }
inline double sinpi(double x) { return x == floor(x) ? 0 : sin(x * M_PI); }
