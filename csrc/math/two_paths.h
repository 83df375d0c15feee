// Each formula is a struct with two paths, which are static functions. `general` holds for any
// input. `fast` costs a third as much, and reports in which lanes it holds. `evaluate` combines the
// two.
#pragma once

#include <array>
#include <atomic>

#include "format.h"

namespace myops {

// A fast path holds while lambda and its base-2 exponents, such as log2 t, are within this bound.
// It keeps lambda times a logarithm's low part below 0.3, and every power far from overflow.
constexpr float kFastLimit = 75;

template <class V, int Results>
struct FastResults {
  std::array<V, Results> values;
  // The sum of the squares of the quantities that kFastLimit bounds. One comparison checks all.
  V squared_norm;

  // The norm is compared as an unsigned integer, which makes a NaN exceed the limit too.
  static constexpr auto kLimit = FormatOf<V>::bits(kFastLimit * kFastLimit);

  MYOPS_INLINE bool may_have_failed() const { return may_reach(squared_norm.bits(), kLimit); }
  MYOPS_INLINE typename V::Mask failed() const { return squared_norm.bits() > kLimit; }
};

template <class V, class... Rest>
MYOPS_INLINE V squared_norm(V first, Rest... rest) {
  V sum = first * first;
  ((sum = fma(rest, rest, sum)), ...);
  return sum;
}

// Formula::fast where that holds, and Formula::general elsewhere. Each lane takes a path by its own
// inputs, so its neighbours cannot change its bits.
//
// point_at(lanes) gives the formula's arguments, as a struct whose member `self` is the data.
// `begun` is the first half of the fast path, for a formula whose caller computes that in a pass of
// its own. Without a fused multiply-add, every lane takes the general path.
template <class Formula, class Lanes, class PointAt, class... Begun>
MYOPS_INLINE auto evaluate(Lanes lanes, PointAt point_at, Begun... begun) {
  if constexpr (decltype(point_at(lanes).self)::kHasFma) {
    auto fast = Formula::fast(point_at(lanes), begun...);
    if (fast.may_have_failed()) [[unlikely]] {
      // This compiler fence makes the rare path load its arguments again. Otherwise the fast path
      // would spill registers to keep them.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      // A NaN, which is a missing value, gives the same result on both paths, so it stays here.
      auto self = point_at(lanes).self;
      auto failed = fast.failed() & (self == self);
      if (any(failed)) {
        auto general = Formula::general(point_at(lanes));
        for (int i = 0; i < std::ssize(general); ++i) {
          fast.values[i] = where(failed, general[i], fast.values[i]);
        }
      }
    }
    return fast.values;
  } else {
    return Formula::general(point_at(lanes));
  }
}

// Returns the chain rule's grad * derivative, but 0 if either factor is 0, even when the other is
// infinite or NaN. A masked or clamped element then cannot turn a summed gradient into NaN.
template <class V>
MYOPS_INLINE V chain(V grad, V derivative) {
  return where((grad == 0) | (derivative == 0), V(0), grad * derivative);
}

}  // namespace myops
