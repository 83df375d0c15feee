// One register of the instruction set being compiled for, and the few operations on it that the
// compiler's vector extensions lack or do slowly. No other file holds intrinsics.
#pragma once

#include <bit>
#include <cstdint>

#if defined(__SSE2__)
// GCC 12 takes the AVX-512 header's deliberately undefined registers for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <torch/headeronly/util/Half.h>

#include "math/inline.h"

#if defined(MYOPS_AVX512)
#define MYOPS_X86(name) _mm512_##name
#define MYOPS_BYTES 64
#elif defined(MYOPS_AVX2)
#define MYOPS_X86(name) _mm256_##name
#define MYOPS_BYTES 32
#else
#define MYOPS_BYTES 16
#endif

namespace myops::isa {

constexpr int kBytes = MYOPS_BYTES;

// AVX2 has 16 registers, where the other sets with a fused multiply-add have 32.
constexpr bool kHasFewRegisters = kBytes == 32;

// A Register is a vector of T in the vector extension of GCC and Clang.
template <class T, int Bytes>
struct RegisterOf {
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T, int Bytes = kBytes>
using Register = typename RegisterOf<T, Bytes>::type;

using F32 = Register<float>;
using F64 = Register<double>;
using U32 = Register<uint32_t>;
using U64 = Register<uint64_t>;
using HalfF32 = Register<float, kBytes / 2>;     // as many lanes as F64
using HalfU16 = Register<uint16_t, kBytes / 2>;  // as many lanes as F32

// On every instruction set, max and min give their second argument when either is NaN.
#if defined(MYOPS_X86)

constexpr bool kHasFma = true;
using HalfInt = Register<long long, kBytes / 2>;

// clang-format off
MYOPS_INLINE F32 fma(F32 a, F32 b, F32 c) { return MYOPS_X86(fmadd_ps)(a, b, c); }
MYOPS_INLINE F64 fma(F64 a, F64 b, F64 c) { return MYOPS_X86(fmadd_pd)(a, b, c); }
MYOPS_INLINE F32 max(F32 a, F32 b) { return MYOPS_X86(max_ps)(a, b); }
MYOPS_INLINE F64 max(F64 a, F64 b) { return MYOPS_X86(max_pd)(a, b); }
MYOPS_INLINE F32 min(F32 a, F32 b) { return MYOPS_X86(min_ps)(a, b); }
MYOPS_INLINE F64 min(F64 a, F64 b) { return MYOPS_X86(min_pd)(a, b); }
MYOPS_INLINE F64 widen(HalfF32 a) { return MYOPS_X86(cvtps_pd)(a); }
MYOPS_INLINE U32 widen(HalfU16 a) { return U32(MYOPS_X86(cvtepu16_epi32)(HalfInt(a))); }
MYOPS_INLINE F32 from_half(HalfU16 a) { return MYOPS_X86(cvtph_ps)(HalfInt(a)); }
MYOPS_INLINE HalfU16 to_half(F32 a) {
  return HalfU16(MYOPS_X86(cvtps_ph)(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
}
// clang-format on

#else

template <class R>
MYOPS_INLINE R max(R a, R b) {
  return a > b ? a : b;
}

template <class R>
MYOPS_INLINE R min(R a, R b) {
  return a < b ? a : b;
}

// clang-format off
MYOPS_INLINE F64 widen(HalfF32 a) { return __builtin_convertvector(a, F64); }
MYOPS_INLINE U32 widen(HalfU16 a) { return __builtin_convertvector(a, U32); }
// clang-format on

#if defined(__aarch64__)

constexpr bool kHasFma = true;

// clang-format off
MYOPS_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
MYOPS_INLINE F64 fma(F64 a, F64 b, F64 c) { return vfmaq_f64(c, a, b); }
MYOPS_INLINE F32 from_half(HalfU16 a) { return vcvt_f32_f16(vreinterpret_f16_u16(a)); }
MYOPS_INLINE HalfU16 to_half(F32 a) { return vreinterpret_u16_f16(vcvt_f16_f32(a)); }
// clang-format on

#else

constexpr bool kHasFma = false;

// Without the instruction, this rounds twice. Code that needs the exact product calls
// product_error.
template <class R>
MYOPS_INLINE R fma(R a, R b, R c) {
  return a * b + c;
}

MYOPS_INLINE F32 from_half(HalfU16 a) {
  const auto lane = [&](int i) { return float(c10::Half(a[i], c10::Half::from_bits())); };
  return F32{lane(0), lane(1), lane(2), lane(3)};
}

MYOPS_INLINE HalfU16 to_half(F32 a) {
  return HalfU16{c10::Half(a[0]).x, c10::Half(a[1]).x, c10::Half(a[2]).x, c10::Half(a[3]).x};
}

#endif
#endif

// Whether the fast paths may convert integers of T's size to T. AVX2 has no such instruction for 64
// bits.
template <class T>
constexpr bool kConvertsIntegers = sizeof(T) == 4 || kBytes != 32;

constexpr int kCacheLine = 64;
constexpr int kPrefetchDistance = 2048;  // about the bytes that a loop reads during one cache miss

// Prefetches the Bytes that lie kPrefetchDistance beyond `data`. The processor's own prefetcher
// stops at each page, and does not run far enough ahead to overlap memory traffic with arithmetic.
// A dense loop with little arithmetic is faster without this.
template <int Bytes>
MYOPS_INLINE void prefetch_ahead(const void* data) {
#pragma GCC unroll 16
  for (int line = 0; line < Bytes; line += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(data) + line + kPrefetchDistance));
  }
}

// A table of this many entries fits in registers, so `lookup` can use shuffles instead of loads.
constexpr int kTableSize = kBytes == 64 ? 16 : 8;

// table[index % kTableSize] in each lane.
template <class T, class Index>
MYOPS_INLINE Register<T> lookup(const T (&table)[kTableSize], Index index) {
#if defined(MYOPS_AVX512)
  if constexpr (sizeof(T) == 4) {
    return _mm512_permutexvar_ps(__m512i(index), _mm512_loadu_ps(table));
  } else {
    return _mm512_permutex2var_pd(_mm512_loadu_pd(table), __m512i(index),
                                  _mm512_loadu_pd(table + 8));
  }
#elif defined(MYOPS_AVX2)
  if constexpr (sizeof(T) == 4) {
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), __m256i(index));
  } else {
    // AVX2 can only permute 32-bit words by a variable, so index i becomes the words 2i and 2i + 1.
    // Bit 2 of the index, moved into the sign, then chooses between the halves of the table.
    const auto words = _mm256_shuffle_epi32(__m256i(index << 1), 0xa0) | (1LL << 32);
    const auto pick = [&](const T* half) {
      return F64(_mm256_permutevar8x32_ps(F32(_mm256_loadu_pd(half)), words));
    };
    return _mm256_blendv_pd(pick(table), pick(table + 4), F64(index << 61));
  }
#elif defined(__aarch64__)
  // NEON looks up bytes, so each index becomes the offsets of all the bytes of its entry.
  const uint8x16_t lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  constexpr uint8_t within = sizeof(T) - 1;
  const uint8x16_t first = uint8x16_t(index % kTableSize * uint8_t(sizeof(T)));
  const uint8x16_t bytes = vqtbl1q_u8(first, lane & uint8_t(~within)) | (lane & within);
  const auto* data = reinterpret_cast<const uint8_t*>(table);
  if constexpr (sizeof(T) == 4) {
    return F32(vqtbl2q_u8(vld1q_u8_x2(data), bytes));
  } else {
    return F64(vqtbl4q_u8(vld1q_u8_x4(data), bytes));
  }
#else
  Register<T> result;
  for (unsigned lane = 0; lane < kBytes / sizeof(T); ++lane) {
    result[lane] = table[index[lane] % kTableSize];
  }
  return result;
#endif
}

// Bit k of the result is set if lane k of a comparison's result is.
template <class M>
MYOPS_INLINE uint32_t lane_bits(M mask) {
  constexpr bool kIsWide = sizeof(mask[0]) == 8;
#if defined(MYOPS_AVX512)
  return kIsWide ? _mm512_movepi64_mask(__m512i(mask)) : _mm512_movepi32_mask(__m512i(mask));
#elif defined(MYOPS_AVX2)
  return kIsWide ? _mm256_movemask_pd(F64(mask)) : _mm256_movemask_ps(F32(mask));
#elif defined(__SSE2__)
  return kIsWide ? _mm_movemask_pd(F64(mask)) : _mm_movemask_ps(F32(mask));
#else
  return vaddvq_u32(U32(mask) & (kIsWide ? U32{1, 0, 2, 0} : U32{1, 2, 4, 8}));
#endif
}

template <class M>
MYOPS_INLINE bool any(M mask) {
  return lane_bits(mask) != 0;
}

template <class R>
MYOPS_INLINE bool any_not_finite(R a) {
#if defined(MYOPS_AVX512)
  constexpr int kNaNsAndInfinities = 0x99;
  if constexpr (sizeof(a[0]) == 4) {
    return _mm512_fpclass_ps_mask(a, kNaNsAndInfinities) != 0;
  } else {
    return _mm512_fpclass_pd_mask(a, kNaNsAndInfinities) != 0;
  }
#else
  return any(a - a != 0);
#endif
}

// Packs 32-bit lanes into 16 bits. Each lane must be below 2^16.
MYOPS_INLINE HalfU16 narrow(U32 a) {
#if defined(MYOPS_AVX2)
  const auto whole = __m256i(a);
  return HalfU16(
      _mm_packus_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
#else
  return __builtin_convertvector(a, HalfU16);
#endif
}

}  // namespace myops::isa
