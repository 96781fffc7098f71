// Arithmetic and casts that give NumPy's results on x86-64.
#pragma once
#include "pass.cuh"

// CuPy compiles with -ftz=true, which flushes tiny float32 values to zero everywhere but in inline PTX.
#ifdef __CUDA_ARCH__
INLINE float add(float a, float b) { asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE float multiply(float a, float b) { asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE float divide(float a, float b) { asm("div.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE double widen(float a) { double b; asm("cvt.f64.f32 %0, %1;" : "=d"(b) : "f"(a)); return b; }
INLINE float narrow(double a) { float b; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(b) : "d"(a)); return b; }
INLINE float from_half(u16 a) { float b; asm("cvt.f32.f16 %0, %1;" : "=f"(b) : "h"(a)); return b; }
INLINE u16 to_half(float a) { u16 b; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(b) : "f"(a)); return b; }
INLINE u16 to_half(double a) { u16 b; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(b) : "d"(a)); return b; }
#else
INLINE float add(float a, float b) { return a + b; }
INLINE float multiply(float a, float b) { return a * b; }
INLINE float divide(float a, float b) { return a / b; }
INLINE double widen(float a) { return a; }
INLINE float narrow(double a) { return (float)a; }
INLINE float from_half(u16 a) { return __builtin_bit_cast(_Float16, a); }
INLINE u16 to_half(double a) { return __builtin_bit_cast(u16, (_Float16)a); }
#endif

INLINE u16 to_bfloat16(float value) {
    u32 bits = __float_as_uint(value);
    return bits << 1 > 0xFF000000u ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE i64 as_integer(u64 bits, int dtype) {
    if (dtype == BOOL) return bits != 0;
    return dtype == INT8 ? (signed char)bits : dtype == INT16 ? (short)bits : dtype == INT32 ? (int)bits : (i64)bits;
}

INLINE float as_float(u64 bits, int dtype) {
    if (dtype == FLOAT32) return __uint_as_float((u32)bits);
    if (dtype == FLOAT16) return from_half((u16)bits);
    if (dtype == BFLOAT16) return __uint_as_float((u32)bits << 16);
    if (dtype == FLOAT64) return narrow(__longlong_as_double((i64)bits));
    return dtype == UINT64 ? (float)bits : (float)as_integer(bits, dtype);
}

// Drops the fraction. A value that does not fit wraps, or past x86's reach gives the lowest integer, as there.
template <class Real>
INLINE u64 to_integer(Real value, int dtype) {
    const Real limit_32 = 2147483648.0, limit_64 = 9223372036854775808.0;
    if (dtype == UINT64 && value >= limit_64) return value < 2 * limit_64 ? (u64)value : 0;
    if (dtype >= INT64) return value >= -limit_64 && value < limit_64 ? (u64)(i64)value : 1ull << 63;
    return value >= -limit_32 && value < limit_32 ? (u32)(int)value : 1u << 31;
}

INLINE u64 cast_float(float value, int dtype) {
    if (dtype == FLOAT32) return __float_as_uint(value);
    if (dtype == FLOAT16) return to_half(value);
    if (dtype == BFLOAT16) return to_bfloat16(value);
    if (dtype == FLOAT64) return __double_as_longlong(widen(value));
    return dtype == BOOL ? __float_as_uint(value) << 1 != 0 : to_integer(value, dtype);
}

INLINE u64 cast(u64 bits, int from, int to) {
    if (from == to) return bits;
    if (from <= FLOAT32 || to == FLOAT32 || to == BFLOAT16) return cast_float(as_float(bits, from), to);
    if (from == FLOAT64) {
        double value = __longlong_as_double((i64)bits);
        return to == FLOAT16 ? to_half(value) : to == BOOL ? value != 0 : to_integer(value, to);
    }
    if (to == FLOAT16) return to_half(as_float(bits, from));  // what float32 must round is too large for float16
    if (to == FLOAT64) return __double_as_longlong(from == UINT64 ? (double)bits : (double)as_integer(bits, from));
    return to == BOOL ? bits != 0 : as_integer(bits, from);
}
