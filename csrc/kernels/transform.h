// What the kernels of the Box-Cox transforms share.
#pragma once

#include "blocks.h"
#include "fast_math.h"

namespace myops {

enum { kSelf, kLambda, kShift, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda, kGradShift };

// A gradient of 0 stays 0 whatever the derivative is, so a masked NaN cannot poison a sum.
template <class V>
MYOPS_INLINE V chain(V grad, V derivative) {
  return where(grad == 0, V(0), grad * derivative);
}

// Registers worked in step. More hide more latency, until they spill.
constexpr int kWays = 4;

// A fast path's results hold in the lanes where the size, a squared norm of the quantities that
// must stay moderate, is below this limit squared. The limit keeps lambda times a logarithm's low
// part below 0.3.
constexpr float kFastLimit = 75;

template <class V, size_t Results>
struct Attempt {
  std::array<V, Results> results;
  V size;
};

template <class V, class... Rest>
MYOPS_INLINE V squared_norm(V first, Rest... rest) {
  V sum = first * first;
  ((sum = fma(rest, rest, sum)), ...);
  return sum;
}

// Formula::fast where that holds, and Formula::general elsewhere. Each lane takes a path by its own
// inputs, so its neighbours cannot change its bits.
template <class Formula, class V>
MYOPS_INLINE auto evaluate(Lanes<V> lanes, typename V::Scalar eps) {
  if constexpr (isa::kHasFma) {
    constexpr auto limit = FormatOf<V>::bits(kFastLimit * kFastLimit);
    auto [results, size] = Formula::fast(lanes, eps);
    // Compared as bits, a NaN is too large as well.
    if (may_reach(size.bits(), limit)) [[unlikely]] {
      // A missing value gives NaN on either path.
      V self = lanes[kSelf];
      if (auto failed = (size.bits() > limit) & (self == self); any(failed)) {
        auto mended = Formula::general(lanes, eps);
        for (size_t i = 0; i < results.size(); ++i) {
          results[i] = where(failed, mended[i], results[i]);
        }
      }
    }
    return results;
  } else {
    return Formula::general(lanes, eps);
  }
}

template <class Formula>
void run_forward(const Loop& loop) {
  for_each_vector<kWays>(loop, [](auto lanes, auto eps) __attribute__((always_inline)) {
    lanes.store(kOut, evaluate<Formula>(lanes, eps)[0]);
  });
}

}  // namespace myops
