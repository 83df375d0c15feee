// The kernel of a fit, which adds the terms of math/moments.h to each column's sums.
#include "moments.h"

#include "cpu/loops/vectors.h"

namespace myops {
namespace {

// The operands between the data and the sums are those of a Probe in csrc/fit/probe.h.
enum { kSelf, kOffset, kSlope, kShift, kPower, kIsTwoSided, kFirstSum };

using V = Vec<double, kWays>;

// Below 0, a two-sided probe has the logarithm -log(1 - s) and the power lambda - 2. Adding
// kLeastQuickLambda lets the formula divide by a power of 0.
constexpr auto kPoint = [](Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
  V scaled = (lanes.parameter(kSelf) - lanes.parameter(kOffset)) * lanes.parameter(kSlope);
  auto mirrored = scaled * lanes.parameter(kIsTwoSided) < 0;
  V sign = where(mirrored, V(-1), 1);
  V power = lanes.parameter(kPower) + (sign - 1) + kLeastQuickLambda<double>;
  return MomentsPoint<V>{sign * scaled, lanes.parameter(kShift), sign, power};
};

void sum_strip(const Loop& loop) {
  in_two_passes_of<V>(
      loop,
      [](Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
        lanes[kSelf];  // The value is unused, but the load prefetches the data that comes next.
        return Moments::Begun<V>::at(kPoint(lanes));
      },
      [](Lanes<V> lanes, Moments::Begun<V> begun) MYOPS_INLINE_LAMBDA {
        auto terms = Moments::terms(evaluate<Moments>(lanes, kPoint, begun));
#pragma GCC unroll 8
        for (int i = 0; i < Moments::kSums; ++i) {
          lanes.emit(kFirstSum + i, terms[i]);
        }
      });
}

}  // namespace

// A wide table goes in strips of columns, whose sums stay in L1 from row to row.
MYOPS_KERNEL(moments) {
  constexpr int64_t kColumns = 256;
  const bool is_wide = loop.ndim == 2 && loop.operands[kFirstSum].strides[0] != 0;
  for_each_strip(loop, is_wide ? kColumns : loop.sizes[0], sum_strip);
}

}  // namespace myops
