#include "math/moments.h"

#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kShift, kCenter, kFirstSum };

using V = Vec<double, kWays>;

template <class F>
void sum_strip(const Loop& loop, F point_of) {
  for_each_vector_of<V>(loop, [point_of](Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
    auto terms = Moments::terms(evaluate<Moments>(lanes, point_of));
#pragma GCC unroll 8
    for (int i = 0; i < kMoments; ++i) {
      lanes.emit(kFirstSum + i, terms[i]);
    }
  });
}

// A wide table goes in strips of columns, whose sums stay in L1 from row to row.
template <class F>
void sum_moments(const Loop& loop, F point_of) {
  constexpr int64_t kColumns = 256;
  const bool is_wide = loop.ndim == 2 && loop.operands[kFirstSum].strides[0] != 0;
  for_each_strip(loop, is_wide ? kColumns : loop.sizes[0],
                 [&](const Loop& strip) { sum_strip(strip, point_of); });
}

}  // namespace

MYOPS_KERNEL(box_cox_moments) {
  sum_moments(loop, [](auto lanes) MYOPS_INLINE_LAMBDA {
    return box_cox_moments_point(lanes[kSelf], lanes.parameter(kLambda), lanes.parameter(kShift),
                                 lanes.parameter(kCenter));
  });
}

MYOPS_KERNEL(yeo_johnson_moments) {
  sum_moments(loop, [](auto lanes) MYOPS_INLINE_LAMBDA {
    return yeo_johnson_moments_point(lanes[kSelf], lanes.parameter(kLambda),
                                     lanes.parameter(kCenter));
  });
}

}  // namespace myops
