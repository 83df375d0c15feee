// The kernels of a fit, which sum the terms of moments.h over the columns of a table or one window.
#include "moments.h"

#include <numeric>

#include "cpu/loops/vectors.h"
#include "power/fit/probe.h"

namespace myops {
namespace {

// The operands between the data and the sums are those of a Probe in csrc/power/fit/probe.h.
enum { kSelf, kOffset, kSlope, kShift, kPower, kIsTwoSided, kFirstSum };

using V = Vec<double, kWays>;

// Below 0, a two-sided probe has the logarithm -log(1 - s) and the power lambda - 2. Adding
// kLeastQuickLambda lets the formula divide by a power of 0.
MYOPS_INLINE MomentsPoint<V> point_at(V x, V offset, V slope, V shift, V power, V is_two_sided) {
  V scaled = (x - offset) * slope;
  V sign = where(scaled * is_two_sided < 0, V(-1), 1);
  return {sign * scaled, shift, sign, power + (sign - 1) + kLeastQuickLambda<double>};
}

constexpr auto kPoint = [](Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
  return point_at(lanes.parameter(kSelf), lanes.parameter(kOffset), lanes.parameter(kSlope),
                  lanes.parameter(kShift), lanes.parameter(kPower), lanes.parameter(kIsTwoSided));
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

MYOPS_KERNEL(window_moments) {
  const auto& pass = parameters_of<fit::WindowPass>(loop);
  static_assert(fit::WindowPass::kPadding % V::kSize == 0);
  const auto point = [&pass, p = pass.probe](int64_t i) MYOPS_INLINE_LAMBDA {
    V x = V::load_cached(reinterpret_cast<const char*>(pass.values), i);
    return point_at(x, p.offset, p.slope, p.shift, p.power, double(p.is_two_sided));
  };
  isa::Register<double> sums[Moments::kSums] = {};
  for (int64_t i = 0; i < pass.count; i += V::kSize) {
    auto terms = Moments::terms(evaluate<Moments>(i, point, Moments::Begun<V>::at(point(i))));
#pragma GCC unroll 8
    for (int k = 0; k < Moments::kSums; ++k) {
      sums[k] = std::accumulate(terms[k].r, terms[k].r + kWays, sums[k]);
    }
  }
  std::array<double, Moments::kSums> totals;
  std::ranges::transform(sums, totals.begin(), [](auto sum) {
    const auto lanes = std::bit_cast<std::array<double, V::kLanes>>(sum);
    return std::reduce(lanes.begin(), lanes.end());
  });
  *pass.sums = std::bit_cast<fit::Means>(totals);
}

}  // namespace myops
