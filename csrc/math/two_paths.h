// A formula has two static functions of the same arguments. `general` holds for any input. `fast`
// costs a third as much, and says in which lanes it holds.
#pragma once

#include <array>
#include <atomic>

#include "format.h"

namespace myops {

// The bound on what a fast path needs to stay moderate: lambda, and exponents in base 2. It keeps
// lambda times a logarithm's low part below 0.3, and every power and its square root far from
// overflow.
constexpr float kFastLimit = 75;

template <class V, int Results>
struct FastResults {
  std::array<V, Results> values;
  V squared_norm;  // of those quantities, so that one comparison checks them all

  // Compared as bits, a NaN is too large as well.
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
// point_at(lanes) gives a struct whose member `self` is the data. `begun` is any part of the fast
// path that the caller has computed already.
template <class Formula, class Lanes, class PointAt, class... Begun>
MYOPS_INLINE auto evaluate(Lanes lanes, PointAt point_at, Begun... begun) {
  if constexpr (decltype(point_at(lanes).self)::kHasFma) {
    auto fast = Formula::fast(point_at(lanes), begun...);
    if (fast.may_have_failed()) [[unlikely]] {
      // The fence has this rare path load its arguments again. Otherwise the fast path would spill
      // registers to keep them.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      // A missing value gives NaN on either path.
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

// The chain rule. If either factor is 0, so is the product: neither a masked NaN nor the infinite
// loss of a result that cannot move may poison a sum.
template <class V>
MYOPS_INLINE V chain(V grad, V derivative) {
  return where((grad == 0) | (derivative == 0), V(0), grad * derivative);
}

}  // namespace myops
