#include "math/moments.h"

#include "cpu/loops/vectors.h"

namespace myops {

MYOPS_KERNEL(box_cox_moments) {
  enum { kSelf, kLambda, kShift, kCenter, kFirstSum };
  for_each_vector_of<Vec<double, kWays>>(loop, [](auto lanes) MYOPS_INLINE_LAMBDA {
    auto terms = moments(lanes[kSelf], lanes[kLambda], lanes[kShift], lanes[kCenter]);
#pragma GCC unroll 8
    for (int i = 0; i < kMoments; ++i) {
      lanes.emit(kFirstSum + i, terms[i]);
    }
  });
}

}  // namespace myops
