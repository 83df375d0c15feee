// Vec<T, N> is N SIMD registers of T, and each operation applies to all of them. A transcendental
// function is one long chain of dependent operations, and interleaving N independent chains keeps
// the arithmetic units busy.
//
// Local vectors are never declared const, because GCC 12 keeps a const aggregate in memory.
#pragma once

#include <torch/headeronly/util/BFloat16.h>

#include <array>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "isa.h"

namespace myops {

using c10::BFloat16;
using c10::Half;

template <class T, int N>
struct Vec;

// Rounds to nearest, with ties to even. A bfloat16 is the high half of a float32. Adding 0x7fff
// carries into that half exactly when the low half is above a tie. Adding the high half's last bit
// as well makes a tie carry when that bit is odd.
MYOPS_INLINE isa::HalfU16 round_to_bfloat16(isa::F32 value) {
  constexpr uint32_t kUnderHalf = 0x7fff, kQuietNaN = 0x7fc0;
  const auto bits = isa::U32(value);
  const auto rounded = (bits + kUnderHalf + ((bits >> 16) & 1)) >> 16;
  // A NaN is replaced, since its payload could carry into the sign.
  return isa::narrow(value == value ? rounded : isa::U32{} + kQuietNaN);
}

// Storing as this type skips the rounding. Each value must be a bfloat16 already, or a quiet NaN.
struct ExactBFloat16 {
  uint16_t bits;
};

// A Vec<T, N> whose register i is make(i).
template <class T, int N, class F>
MYOPS_INLINE Vec<T, N> generate(F make) {
  return [&]<int... I>(std::integer_sequence<int, I...>) MYOPS_INLINE_LAMBDA {
    Vec<T, N> result;
    ((result.r[I] = isa::Register<T>(make(I))), ...);
    return result;
  }(std::make_integer_sequence<int, N>());
}

#define MYOPS_EACH(type, expression) \
  generate<type, N>([&]([[maybe_unused]] int i) MYOPS_INLINE_LAMBDA { return expression; })
#define MYOPS_OPERATOR(type, op)                               \
  MYOPS_INLINE friend Vec<type, N> operator op(Vec a, Vec b) { \
    return MYOPS_EACH(type, a.r[i] op b.r[i]);                 \
  }

template <class T, int N>
struct Vec {
  using Scalar = T;
  using Unsigned = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Signed = std::make_signed_t<Unsigned>;
  using Bits = Vec<Unsigned, N>;
  using Mask = Vec<Signed, N>;  // a lane is all ones or all zeros
  static constexpr int kLanes = isa::kBytes / sizeof(T);
  static constexpr int kSize = N * kLanes;
  static constexpr int kTableSize = isa::kTableSize;
  static constexpr bool kHasFma = isa::kHasFma;
  static constexpr bool kConvertsIntegers = isa::kConvertsIntegers<T>;

  isa::Register<T> r[N];

  Vec() = default;
  // Fills every lane. Subtracting zeros keeps the sign of -0, which adding them would lose.
  MYOPS_INLINE Vec(T value) : Vec(MYOPS_EACH(T, value - isa::Register<T>{})) {}

  MYOPS_OPERATOR(T, +)
  MYOPS_OPERATOR(T, -)
  MYOPS_OPERATOR(T, *)
  MYOPS_OPERATOR(T, /)
  MYOPS_OPERATOR(T, &)
  MYOPS_OPERATOR(T, |)
  MYOPS_OPERATOR(T, ^)
  MYOPS_OPERATOR(Signed, <)
  MYOPS_OPERATOR(Signed, >)
  MYOPS_OPERATOR(Signed, ==)
  MYOPS_OPERATOR(Signed, !=)

  // clang-format off
  MYOPS_INLINE Vec operator-() const { return MYOPS_EACH(T, -r[i]); }
  MYOPS_INLINE Vec operator~() const { return MYOPS_EACH(T, ~r[i]); }
  MYOPS_INLINE Vec operator<<(int count) const { return MYOPS_EACH(T, r[i] << count); }
  MYOPS_INLINE Vec operator>>(int count) const { return MYOPS_EACH(T, r[i] >> count); }

  MYOPS_INLINE T& lane(int k) { return reinterpret_cast<T*>(r)[k]; }
  MYOPS_INLINE Bits bits() const { return MYOPS_EACH(Unsigned, r[i]); }
  MYOPS_INLINE static Vec from_bits(Bits a) { return MYOPS_EACH(T, a.r[i]); }

  MYOPS_INLINE friend Vec abs(Vec a) { return from_bits(a.bits() & (~Unsigned(0) >> 1)); }
  MYOPS_INLINE friend Vec max(Vec a, Vec b) { return MYOPS_EACH(T, isa::max(a.r[i], b.r[i])); }
  MYOPS_INLINE friend Vec min(Vec a, Vec b) { return MYOPS_EACH(T, isa::min(a.r[i], b.r[i])); }
  // clang-format on

  // Reads each lane as a signed integer, and converts its value to T.
  MYOPS_INLINE static Vec from_signed(Bits a) {
    return MYOPS_EACH(T, __builtin_convertvector(isa::Register<Signed>(a.r[i]), isa::Register<T>));
  }

  MYOPS_INLINE static Vec lookup(const T (&table)[isa::kTableSize], Bits index) {
    return MYOPS_EACH(T, isa::lookup(table, index.r[i]));
  }

  MYOPS_INLINE friend Vec fma(Vec a, Vec b, Vec c) {
    return MYOPS_EACH(T, isa::fma(a.r[i], b.r[i], c.r[i]));
  }

  MYOPS_INLINE friend Vec where(Mask mask, Vec a, Vec b) {
    return MYOPS_EACH(T, mask.r[i] ? a.r[i] : b.r[i]);
  }

  // A NaN stays NaN.
  MYOPS_INLINE friend Vec clamp(Vec a, T low, T high) { return min(high, max(low, a)); }

  MYOPS_INLINE friend bool any(Vec mask) {
    for (int i = 1; i < N; ++i) {
      mask.r[0] |= mask.r[i];
    }
    return isa::any(mask.r[0]);
  }

  MYOPS_INLINE friend uint64_t lane_bits(Vec mask) {
    uint64_t bits = 0;
    for (int i = 0; i < N; ++i) {
      bits |= uint64_t(isa::lane_bits(mask.r[i])) << (i * kLanes);
    }
    return bits;
  }

  // A cheap test of unsigned lanes, which may raise a false alarm. It is true if any lane is above
  // the limit, and false if the top 32 bits of every lane are below those of the limit.
  MYOPS_INLINE friend bool may_reach(Vec a, T limit) {
    auto words = isa::U32(a.r[0]);  // not every instruction set has a 64-bit maximum
    for (int i = 1; i < N; ++i) {
      words = words > isa::U32(a.r[i]) ? words : isa::U32(a.r[i]);
    }
    return isa::any(isa::Register<T>(words) > limit);
  }

  // True if any lane is infinite or NaN. To test only once it adds the registers, so it raises a
  // false alarm where their sum overflows.
  MYOPS_INLINE friend bool may_be_not_finite(Vec a) {
    for (int i = 1; i < N; ++i) {
      a.r[0] += a.r[i];
    }
    return isa::any_not_finite(a.r[0]);
  }

  // Lane k of each register is value(k).
  template <class F>
  MYOPS_INLINE static Vec by_lane(F value) {
    return [&]<int... K>(std::integer_sequence<int, K...>) MYOPS_INLINE_LAMBDA {
      return MYOPS_EACH(T, (isa::Register<T>{T(value(K))...}));
    }(std::make_integer_sequence<int, kLanes>());
  }

  // Lane k of each register takes lane pick(k).
  template <class F>
  MYOPS_INLINE Vec shuffle(F pick) const {
    return [&]<int... K>(std::integer_sequence<int, K...>) MYOPS_INLINE_LAMBDA {
      return MYOPS_EACH(T, (isa::Register<T>{r[i][pick(K)]...}));
    }(std::make_integer_sequence<int, kLanes>());
  }

  // Elements [index, index + kSize) of an array of S, which is T or a 16-bit float.
  template <class S = T>
  MYOPS_INLINE static Vec load(const char* array, int64_t index) {
    isa::prefetch_ahead<kSize * sizeof(S)>(array + index * sizeof(S));
    return load_cached<S>(array, index);
  }

  // The same without the prefetch, for a short loop body or an array in the L1 cache.
  template <class S = T>
  MYOPS_INLINE static Vec load_cached(const char* array, int64_t index) {
    return MYOPS_EACH(T, load_register<S>(array + (index + i * kLanes) * sizeof(S)));
  }

  template <class S = T>
  MYOPS_INLINE void store(char* array, int64_t index) const {
    isa::prefetch_ahead<kSize * sizeof(S)>(array + index * sizeof(S));
    store_cached<S>(array, index);
  }

  template <class S = T>
  MYOPS_INLINE void store_cached(char* array, int64_t index) const {
#pragma GCC unroll 8
    for (int i = 0; i < N; ++i) {
      const auto packed = pack<S>(r[i]);
      std::memcpy(array + (index + i * kLanes) * sizeof(S), &packed, sizeof(packed));
    }
  }

  // Adds to elements [index, index + kSize) of an array of double.
  MYOPS_INLINE void add_to(char* array, int64_t index) const {
    using Wide = Vec<double, N * sizeof(double) / sizeof(T)>;
    Wide wide;
    if constexpr (std::is_same_v<T, double>) {
      wide = *this;
    } else {
      wide = generate<double, 2 * N>([&](int i) MYOPS_INLINE_LAMBDA {
        return isa::widen(std::bit_cast<std::array<isa::HalfF32, 2>>(r[i / 2])[i % 2]);
      });
    }
    (Wide::load_cached(array, index) + wide).store_cached(array, index);
  }

 private:
  template <class S>
  MYOPS_INLINE static isa::Register<T> load_register(const char* source) {
    std::conditional_t<std::is_same_v<S, T>, isa::Register<T>, isa::HalfU16> raw;
    std::memcpy(&raw, source, sizeof(raw));
    if constexpr (std::is_same_v<S, T>) {
      return raw;
    } else if constexpr (std::is_same_v<S, Half>) {
      return isa::from_half(raw);
    } else {
      return isa::F32(isa::widen(raw) << 16);
    }
  }

  template <class S>
  MYOPS_INLINE static auto pack(isa::Register<T> value) {
    if constexpr (std::is_same_v<S, T>) {
      return value;
    } else if constexpr (std::is_same_v<S, Half>) {
      return isa::to_half(value);
    } else if constexpr (std::is_same_v<S, ExactBFloat16>) {
      return isa::narrow(isa::U32(value) >> 16);
    } else {
      return round_to_bfloat16(value);
    }
  }
};

#undef MYOPS_OPERATOR
#undef MYOPS_EACH

}  // namespace myops
