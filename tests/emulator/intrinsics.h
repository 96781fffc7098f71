// What NVRTC offers a kernel that includes no header, written for g++.
#pragma once
#include "exports.h"

#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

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

inline void __syncwarp(unsigned mask = ~0u, EMU_LINE) { emu::warp_op(emu::SYNC, mask, 0, 0, line); }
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

// Memory. Fibers switch only where they wait, so plain reads and writes are atomic.

#define EMU_ATOMIC(name, update) \
    template <class T> inline T name(T* address, std::common_type_t<T> value) { T old = *address; *address = update; return old; }
EMU_ATOMIC(atomicAdd, old + value)
EMU_ATOMIC(atomicExch, value)
EMU_ATOMIC(atomicMin, value < old ? value : old)
EMU_ATOMIC(atomicMax, value > old ? value : old)
EMU_ATOMIC(atomicAnd, old & value)
EMU_ATOMIC(atomicOr, old | value)
EMU_ATOMIC(atomicXor, old ^ value)
template <class T> inline T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
    return atomicExch(address, *address == expected ? value : *address);
}

template <class T> inline T __ldg(const T* address) { return *address; }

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
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F));
}
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }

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

inline unsigned __vcmpeq4(unsigned a, unsigned b) {
    unsigned equal = 0;
    for (unsigned byte = 255; byte; byte <<= 8) equal |= (a ^ b) & byte ? 0 : byte;
    return equal;
}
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

inline int __float2int_rn(float a) { return a != a ? 0 : min(max(rint(double(a)), INT32_MIN), double(INT32_MAX)); }

inline unsigned __float_as_uint(float a) { return emu::bits<unsigned>(a); }
inline float __uint_as_float(unsigned a) { return emu::bits<float>(a); }
inline long long __double_as_longlong(double a) { return emu::bits<long long>(a); }
inline double __longlong_as_double(long long a) { return emu::bits<double>(a); }
inline double sinpi(double x) { return x == floor(x) ? 0 : sin(x * M_PI); }
